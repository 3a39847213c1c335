"""`fedsweep ui` on a folder that came without its database, seen through a real browser."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from made_folder import made_folder
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""


@contextmanager
def serving(folder, stop):
    """Yields the printed links, and checks that `stop` leaves no process behind."""
    command = [sys.executable, "-m", "fedsweep", "ui", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder.parent) as process:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                printed += (line := process.stdout.readline())
                assert line, printed
            servers = psutil.Process(process.pid).children(recursive=True)
            sockets = [each for server in servers for each in server.net_connections()]
            listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
            assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
            assert all(server.environ()["MLFLOW_DISABLE_TELEMETRY"] == "true" for server in servers)
            yield re.findall(r"http\S+", printed)
        finally:
            process.send_signal(stop)
    assert process.returncode == 128 + stop
    _, alive = psutil.wait_procs(servers, timeout=3)
    assert all(server.status() == psutil.STATUS_ZOMBIE for server in alive)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_links_lead_to_the_mean_curves_the_report_and_the_hparams(tmp_path):
    folder = made_folder(tmp_path / "fetched 100%", name="<b>it's</b>", local_steps=[1, 2, 10]).folder
    (folder / "report.html").write_text("<h1>the report</h1>")
    elsewhere = {"uri": f"sqlite:///{tmp_path}/cluster/mlflow.db", "experiment_id": "7"}
    (folder / "mlflow.json").write_text(json.dumps(elsewhere))
    expect.set_options(timeout=30_000)
    with serving(folder, signal.SIGINT) as (settings, runs, board), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split())
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        # MLflow's assistant would have the server look for language models on this machine.
        page.route(
            lambda url: urlsplit(url).hostname != "127.0.0.1" or "/assistant/" in url, lambda r: r.abort()
        )

        page.goto(settings)
        names = page.locator("a[href*='/runs/']").filter(has_text="K=")
        expect(names).to_have_text(["K=1", "K=2", "K=10"])
        expect(page.get_by_text("<b>it's</b>").first).to_be_visible()
        expect(page.get_by_text("train_loss_mean", exact=True)).to_be_visible()
        expect(page.get_by_text(re.compile(r"^K=\d+ \(train_loss_mean\)$"))).to_have_count(3)
        expect(page.locator(".scatterlayer .js-line").first).to_be_attached()
        run = names.first.get_attribute("href").rpartition("/")[2]
        artifact = {"run_uuid": run, "path": "report.html"}
        assert "the report" in requests.get(settings.partition("#")[0] + "get-artifact", artifact).text

        page.goto("about:blank")
        page.goto(runs)
        expect(names.first).to_contain_text("K=10 stepsize=0.2 seed=")

        page.goto(board + "#hparams")
        expect(page.get_by_text("Number of matching session groups: 9")).to_be_visible()
        expect(page.get_by_text("K=10 stepsize=0.4")).to_be_visible()
    assert not (tmp_path / "cluster").exists()


def test_a_tracking_server_is_only_linked_to(tmp_path):
    folder = made_folder(tmp_path / "out").folder
    (folder / "mlflow.json").write_text(
        json.dumps({"uri": "http://ada:***@127.0.0.1:9/", "experiment_id": "7"})
    )
    with serving(folder, signal.SIGTERM) as (settings, _, board):
        assert settings.startswith("http://127.0.0.1:9/#/experiments/7/runs?")
        assert "TensorBoard" in requests.get(board).text
    assert len(list(folder.rglob("events.*"))) == 9 and not (folder / "mlflow.db").exists()
