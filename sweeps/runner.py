"""`fedsweep run`, from a checked spec to its report.

Imports wait until they are needed, so that Ray can start while torch and pandas load.
"""

import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from fedsweep.orchestrator.session import LOG, Session, cluster_address
from fedsweep.sweeps.mirrors.background import Mirror
from fedsweep.sweeps.mirrors.uris import redact, tracking_uri
from fedsweep.sweeps.spec import Sweep

if TYPE_CHECKING:
    from fedsweep.sweeps.report.summary import Summary
    from fedsweep.sweeps.results import Results


def durable_base() -> Path:
    """Where relative results go: the current folder, unless that is a Ray job's temporary copy."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "runtime_resources" in Path.cwd().parts:
        return Path.home()
    return Path()


def folder_of(sweep: Sweep, out: Path | None) -> Path:
    default = Path("results", re.sub(r"[/\\]", "_", sweep.spec.name))
    return durable_base() / (out.expanduser() if out else default)


def run(
    sweep: Sweep, out: Path | None, address: str | None, uri: str | None, dashboard: bool, console: Console
) -> "Results":
    folder = folder_of(sweep, out)
    with chdir(durable_base()):
        uri = tracking_uri(uri)
    with ExitStack() as held, Session(cluster_address(address), dashboard=dashboard) as session:
        if not (folder / "report.html").exists():
            session.start()
        from fedsweep.sweeps.assembly import Assembly
        from fedsweep.sweeps.dispatch import train
        from fedsweep.sweeps.ledger import Ledger, locked

        assembly = Assembly(sweep)
        if not folder.exists():  # A sweep that can never fit leaves no folder behind.
            Ledger(folder, assembly).plan(session)
        held.enter_context(locked(folder))
        ledger = Ledger(folder, assembly)
        placement = None if ledger.is_complete() else ledger.plan(session)
        ledger.save()
        mirror = held.enter_context(Mirror(folder, uri, folder / LOG))
        runs, left = ledger.record.count_runs(), sum(len(each) for _, each, _ in ledger.unfinished())
        console.print(f"{sweep.spec.name}: {runs:,} runs, {left:,} to compute, in {folder.absolute()}")
        try:
            if placement:
                with ThreadPoolExecutor() as meanwhile:
                    meanwhile.submit(_warm_up)
                    train(ledger, placement, session, console)
            mirror.flush()
            results = report(folder, console)
            session.settle()
        except BaseException:
            session.end()
            with suppress(OSError):
                _tabulate(folder)
            mirror.finish(within=5)
            raise
        session.end()
        outcome = mirror.finish()
    behind = f"is behind ({outcome.why}). The same command catches it up."
    console.print(f"MLflow:     {redact(uri) if outcome.caught_up else behind}")
    return results


def _warm_up() -> None:
    """Loads what the report needs while this process only waits for trials."""
    from fedsweep.sweeps.report.page import warm_up

    warm_up()


def _tabulate(folder: Path) -> "tuple[Results, Summary]":
    from fedsweep.sweeps.folder import load
    from fedsweep.sweeps.report.summary import summarize
    from fedsweep.sweeps.report.tables import write_tables

    results = load(folder)
    summary = summarize(results)
    write_tables(results, summary)
    return results, summary


def report(folder: Path, console: Console) -> "Results":
    """Writes the tables and the report from what the folder holds, and shows the summary."""
    results, summary = _tabulate(folder)

    from fedsweep.sweeps.report.console import show
    from fedsweep.sweeps.report.page import write_report

    show(results, summary, console)
    console.print(f"\nReport:     {write_report(results, summary)}")
    console.print(f"Figures:    {folder / 'figures'}")
    console.print(f"Dashboards: fedsweep ui {shlex.quote(str(folder))}")
    return results
