import shutil
import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from made_results import linear_speedup, made_results
from playwright.sync_api import sync_playwright
from rich.console import Console

from fedsweep.sweeps.report import canvas
from fedsweep.sweeps.report.console import show
from fedsweep.sweeps.report.curve_figures import loss_figures, metric_figures, target_figure
from fedsweep.sweeps.report.page import warm_up, write_report
from fedsweep.sweeps.report.summary import summarize
from fedsweep.sweeps.report.sweep_figures import holdings_figure, local_steps_figures, stepsize_figure

pytestmark = pytest.mark.filterwarnings("error")

SCRIPT = "<img src=x onerror=alert(1)>"
HOSTILE = [SCRIPT, r"_$\frac{$ [/red] 数 {{7*7}}"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def report(results):
    return write_report(results, summarize(results))


def figures(folder, suffix="png"):
    return {path.stem for path in (folder / "figures").glob(f"*.{suffix}")}


def drawn(maker, results):
    with canvas.style():
        return {plate.name: plate.figure for plate in maker(results, summarize(results))}


def printed(results):
    console = Console(width=80, color_system=None)
    with console.capture() as capture:
        show(results, summarize(results), console)
    return capture.get()


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    results = made_results(
        folder=tmp_path_factory.mktemp("hostile"),
        algorithm=HOSTILE,
        spec={"name": f"</title>{SCRIPT}"},
        metrics=lambda run, rounds, loss: {"test_accuracy": 1 - loss, "drift": loss * np.nan},
        holdings=[("even", 2, node, label, 5) for node in (0, 1) for label in HOSTILE],
    )
    settings = dict(matplotlib.rcParams.copy())
    warm_up()
    report(results)
    assert dict(matplotlib.rcParams.copy()) == settings
    return results


def test_every_figure_that_applies_is_a_png_and_a_pdf(hostile):
    expected = {f"loss_vs_{x}" for x in ("rounds", "steps", "bytes", "stepsize", "local_steps")}
    expected |= {"inverse_loss_vs_rounds", "inverse_loss_vs_steps", "test_accuracy_vs_rounds"}
    expected |= {"speedup", "phases", "holdings"}
    assert figures(hostile.folder) == figures(hostile.folder, "pdf") == expected
    pdf = (hostile.folder / "figures/loss_vs_rounds.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
def test_in_a_browser_the_page_stands_alone_and_names_stay_text(hostile, tmp_path):
    alone = tmp_path / "report.html"
    shutil.copy(hostile.folder / "report.html", alone)
    requests = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET_BROWSER).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(alone.as_uri())
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) == len(figures(hostile.folder)) and min(widths) > 500
        assert page.inner_text("h1") == hostile.name
        assert set(page.locator("td:first-child").all_inner_texts()) == set(HOSTILE)
        assert all(name in page.inner_text(part) for name in HOSTILE for part in ("#notes", "#phases"))
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]


def test_figures_that_no_longer_apply_go_and_the_users_own_stay(hostile, tmp_path):
    shutil.copytree(hostile.folder / "figures", tmp_path / "figures")
    (tmp_path / "figures/mine.png").touch()
    unstarted = made_results(folder=tmp_path, stop=lambda run: ("unfinished", -1))
    assert "Provisional" in report(replace(unstarted, curves=pd.DataFrame())).read_text(encoding="utf-8")
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["mine.png"]


@pytest.mark.parametrize(
    "sweep",
    [
        {"loss": lambda run, rounds: np.maximum(1 - rounds * run.local_steps / 500, 0)},
        {"loss": lambda run, rounds: linear_speedup(run, rounds) - 1},
        {"loss": lambda run, rounds: np.exp(-rounds * run.local_steps), "stepsizes": [np.nan], "seeds": [0]},
        {"loss": lambda run, rounds: 0},
        {"rounds": 1, "local_steps": [5], "stepsizes": [0.1]},
        {"stop": lambda run: ("unfinished", 20 if run.local_steps == 2 else -1)},
    ],
    ids=["zero", "negative", "underflow", "constant", "one round", "running"],
)
def test_an_awkward_loss_stays_in_view(sweep, tmp_path):
    results = made_results(folder=tmp_path, **sweep)
    report(results)
    (panel,) = drawn(loss_figures, results)["loss_vs_rounds"].axes
    low, high = panel.get_ylim()
    assert panel.lines and all(low <= y <= high for line in panel.lines for y in line.get_ydata())
    assert "final" in printed(results)


def test_where_all_diverged_only_the_crosses_are_drawn(tmp_path):
    report(made_results(folder=tmp_path, stop=lambda run: ("diverged", 5)))
    assert figures(tmp_path) == {"loss_vs_stepsize"}


def test_a_panel_for_each_partition_and_a_curve_for_each_k():
    figure = drawn(loss_figures, made_results(partition=["even", "slabs"]))["loss_vs_steps"]
    assert [panel.get_title() for panel in figure.axes] == ["even", "slabs"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["K=1", "K=2", "K=5"]
    for line in figure.axes[1].lines:
        assert line.get_ydata() == pytest.approx(1 / (1 + line.get_xdata()))


def test_a_known_optimum_is_subtracted():
    results = made_results(lambda run, rounds: linear_speedup(run, rounds) - 3, least_loss=-3)
    line = drawn(loss_figures, results)["loss_vs_steps"].axes[0].lines[0]
    assert line.get_ydata() == pytest.approx(1 / (1 + line.get_xdata()))


def test_the_speedup_stands_beside_the_linear_line():
    results = made_results(
        lambda run, rounds: np.exp(-rounds * run.local_steps**0.5 / 100), local_steps=[4, 1, 25]
    )
    measured, linear = drawn(local_steps_figures, results)["speedup"].axes[0].lines
    assert measured.get_xydata().tolist() == [[1, 1], [4, 2], [25, 5]]
    assert list(linear.get_ydata()) == [1, 4, 25]


def test_a_winner_that_blew_up_is_dashed_and_the_fastest_stepsize_meets_the_target():
    def loss(run, rounds):
        spike = 50 * (run.stepsize == 0.2) * (rounds > 0) * np.exp(-rounds / 100)
        return spike + 1 / (1 + run.stepsize * rounds)

    results = made_results(loss, local_steps=[1], stepsizes=[0.1, 0.2], spec={"target_loss": 0.25})
    stable, best = drawn(loss_figures, results)["loss_vs_rounds"].axes[0].lines
    assert (stable.get_linestyle(), best.get_linestyle()) == ("-", "--")
    assert stable.get_ydata()[-1] == pytest.approx(1 / 101) and max(best.get_ydata()) > 40
    fastest, target = drawn(target_figure, results)["loss_to_target"].axes[0].lines
    assert fastest.get_ydata() == pytest.approx(stable.get_ydata()[1:]) and target.get_ydata()[0] == 0.25


def test_diverged_stepsizes_are_marked():
    results = made_results(local_steps=[1], stop=lambda run: ("diverged", 5) if run.stepsize == 0.4 else None)
    lines = drawn(stepsize_figure, results)["loss_vs_stepsize"].axes[0].lines
    marked = {line.get_marker(): [x for x, y in line.get_xydata() if np.isfinite(y)] for line in lines}
    assert marked == {".": [0.1, 0.2], "*": [0.2], "x": [0.4]}


def test_a_bound_is_drawn_beside_what_it_bounds():
    results = made_results(
        local_steps=[2],
        stepsizes=[0.2],
        spec={"stepsize": {"theorem": "convex"}},
        metrics=lambda run, rounds, loss: {"bounded": loss, "bound": np.where(rounds > 0, 3 * loss, np.inf)},
    )
    measured, bound = drawn(metric_figures, results)["bound"].axes[0].lines
    assert bound.get_ydata() == pytest.approx(3 * measured.get_ydata())


def test_a_thousand_labels_are_grouped_in_their_numeric_order():
    holdings = [("shards", 1000, node, str(node), 7) for node in range(1000)]
    (plate,) = holdings_figure(made_results(holdings=holdings))
    names = [text.get_text() for text in plate.figure.legends[0].get_texts()]
    assert names[::-1] == [f"{first} to {first + 99}" for first in range(0, 1000, 100)]


def test_the_terminal_gets_the_table_and_a_plot_in_80_columns():
    lines = printed(made_results(local_steps=[1, 2, 20])).splitlines()
    assert max(map(len, lines)) <= 80
    row = next(line.split() for line in lines if line.split()[:1] == ["20"])
    assert (row[1:4], row[-1]) == (["0.2", "5e-05", "50"], "20.0x")
    plot = [line for line in lines if " |" in line]
    assert plot[0].split()[0] == "1" and plot[-1].split()[0] == "5e-05" and plot[-1].endswith("x")


def test_names_cannot_steer_the_terminal():
    text = printed(made_results(algorithm=["[/red]", "\x1b[2J"], spec={"name": "[bold]x"}))
    assert "[/red]" in text and "[bold]x" in text and "\x1b" not in text


def test_the_summary_needs_no_heavy_library():
    code = "import sys, fedsweep.sweeps.report.tables, fedsweep.sweeps.report.console; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "torch", "ray", "mlflow"} & set(loaded)


def test_names_too_long_for_a_column_become_headings():
    names = [f"fedprox(mu={mu}, server_stepsize=0.7, momentum=0.9)" for mu in (0.1, 1.0)]
    lines = printed(made_results(algorithm=names, partition=["even"])).splitlines()
    assert max(map(len, lines)) <= 80
    assert all(f"{name}, even" in lines for name in names)
