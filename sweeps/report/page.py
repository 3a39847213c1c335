"""The report: one self-contained page, and each of its figures as PNG and PDF."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path

import jinja2
import yaml

from fedsweep.orchestrator.files import replacing
from fedsweep.sweeps.report import canvas, curve_figures, sweep_figures
from fedsweep.sweeps.report.facets import MOST_PANELS, Facets, Plate
from fedsweep.sweeps.report.labels import readable
from fedsweep.sweeps.report.phases import fit_phases
from fedsweep.sweeps.report.summary import Summary
from fedsweep.sweeps.results import Results

_FIGURES = (
    *(f"loss_vs_{x}" for x in ("rounds", "steps", "bytes", "stepsize", "local_steps")),
    *(f"inverse_loss_{how}" for how in ("vs_rounds", "vs_steps", "by_phase")),
    *(f"{metric}_vs_rounds" for metric in curve_figures.METRICS),
    *("loss_to_target", "speedup", "phases", "bound", "holdings"),
)
"""Every name a figure can have. Other files in figures/ are the user's."""


def write_report(results: Results, summary: Summary) -> Path:
    """Writes report.html and figures/, and returns the page's path."""
    folder = results.folder / "figures"
    fits = fit_phases(summary, results.axes)
    sections = {
        "Loss": [curve_figures.loss_figures(results, summary)],
        "Local steps and stepsizes": [
            sweep_figures.local_steps_figures(results, summary),
            curve_figures.target_figure(results, summary),
            sweep_figures.stepsize_figure(results, summary),
        ],
        "Phases": [
            sweep_figures.phase_figures(results, summary, fits),
            curve_figures.inverse_loss_figures(results, summary),
        ],
        "Other metrics": [curve_figures.metric_figures(results, summary)],
        "Data": [sweep_figures.holdings_figure(results)],
    }
    with canvas.style():
        saved = {
            title: [_save(plate, folder) for plates in makers for plate in plates]
            for title, makers in sections.items()
        }
    for name in set(_FIGURES) - {figure["name"] for figures in saved.values() for figure in figures}:
        for suffix in ("png", "pdf"):
            (folder / f"{name}.{suffix}").unlink(missing_ok=True)

    panels = Facets(summary.table, results.axes).panel.nunique()
    page = _template().render(
        name=results.name,
        spec=results.spec,
        spec_text=yaml.safe_dump(results.spec, sort_keys=False, allow_unicode=True, default_flow_style=None),
        versions=results.versions,
        statuses=results.runs["status"].value_counts().to_dict(),
        target=summary.target,
        columns=(columns := readable(summary.table, results.axes, summary.floor)),
        rows=zip(*columns.values(), strict=True),
        notes=summary.notes,
        fits=fits if summary.table["local_steps"].nunique() > 1 else fits[:1],
        sections=saved,
        panels={"all": panels, "shown": min(panels, MOST_PANELS)},
    )
    with replacing(results.folder / "report.html") as path:
        path.write_text(page, encoding="utf-8")
    return results.folder / "report.html"


def warm_up() -> None:
    """Loads the fonts and the PNG and PDF writers. Call it while a sweep trains, to shorten its report."""
    with canvas.style():
        figure, _ = canvas.sheet([""], "x", "y")
        figure.savefig(BytesIO(), format="png")
        canvas.save_pdf(figure, BytesIO())


def _template() -> jinja2.Template:
    text = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    ).from_string(text)


def _save(plate: Plate, folder: Path) -> dict[str, object]:
    """Writes a figure's two files, and returns what the page needs to show it."""
    with replacing(folder / f"{plate.name}.png") as path:
        plate.figure.savefig(path, format="png", pil_kwargs={"compress_level": 1})
        png = b64encode(path.read_bytes()).decode()
    with replacing(folder / f"{plate.name}.pdf") as path:
        canvas.save_pdf(plate.figure, path)
    return {"name": plate.name, "caption": plate.caption, "png": png, "inches": plate.figure.get_figwidth()}
