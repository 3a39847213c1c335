"""The command line. Each command imports what it needs, so that `--help` and a typo answer at once."""

import gc
import os
import signal
import sys
from pathlib import Path
from types import FrameType
from typing import Annotated

import typer

from fedsweep.sweeps.progress import plain_console
from fedsweep.trainables.errors import InputError, did_you_mean, require

app = typer.Typer(
    help="Stepsize sweeps for Local SGD and federated averaging.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
console = plain_console()
SIGNALS = (signal.SIGINT, signal.SIGTERM)

Spec = Annotated[str, typer.Argument(metavar="SPEC", help="A YAML file, or a preset's name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Such as rounds=100 or stepsize.stop=1.0."),
]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The results folder. [default: results/NAME]")]
Address = Annotated[str | None, typer.Option(metavar="RAY", help="A Ray cluster: auto, or HOST:PORT.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]


@app.command()
def run(
    spec: Spec,
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    tracking_uri: Annotated[
        str | None, typer.Option(metavar="URI", help="MLflow. [default: MLFLOW_TRACKING_URI, else mlflow.db]")
    ] = None,
    dashboard: Annotated[bool, typer.Option("--dashboard", help="Switch on the Ray Dashboard.")] = False,
) -> None:
    """Run a sweep, or resume or extend it."""
    from fedsweep.sweeps import runner
    from fedsweep.sweeps.spec import load

    results = runner.run(load(spec, overrides or ()), out, address, tracking_uri, dashboard, console)
    if failed := int(results.runs["status"].isin(["failed", "unfinished"]).sum()):
        print(f"{failed:,} runs failed or did not start. The same command tries them again.", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def plan(spec: Spec, overrides: Overrides = None, out: Out = None, address: Address = None) -> None:
    """Show a sweep's runs, trials, placement, memory, disk and time."""
    from fedsweep.sweeps.spec import load

    sweep = load(spec, overrides or ())

    from fedsweep.sweeps.estimate import show_plan

    show_plan(sweep, out, address, console)


@app.command()
def report(folder: Folder) -> None:
    """Show the summary and write the report, also of a running sweep."""
    from fedsweep.sweeps import runner

    runner.report(folder, console)


@app.command()
def ui(folder: Folder) -> None:
    """Serve MLflow's UI and TensorBoard on loopback, until Ctrl-C."""
    from fedsweep.sweeps.ui import serve

    serve(folder, console)


@app.command()
def presets(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the presets, or print one to edit."""
    from fedsweep.sweeps import reading

    texts = reading.presets()
    if name is None:
        for each, text in texts.items():
            print(f"{each:{max(map(len, texts))}}  {text.splitlines()[0].removeprefix('# ')}")
    else:
        require(name in texts, f"{name}: no such preset. {did_you_mean(name, texts)}")
        print(texts[name], end="")


class Interrupted(BaseException):
    pass


def main() -> None:
    gc.set_threshold(50_000)  # Collecting would be a sixth of the time that the imports take.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # A terminal may lack a name's letters.
    received: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        for each in SIGNALS:
            signal.signal(each, signal.SIG_DFL)  # A second one ends the command at once, which is safe too.
        received.append(number)
        raise Interrupted

    for number in SIGNALS:
        signal.signal(number, interrupt)
    status, message = 0, ""
    try:
        app(prog_name="fedsweep")
    except SystemExit as exit:
        status = int(exit.code or 0)
    except InputError as error:
        status, message = 2, f"error: {error}"
    except OSError as error:
        status, message = 1, f"error: {error}. Mend that, and the same command continues."
    except BaseException:
        if not received:  # A library may turn the interruption into any error of its own.
            raise
    if received:
        status = 128 + received[0]
        message = (
            "Interrupted. The same command continues from the checkpoints." if "run" in sys.argv[1:2] else ""
        )
    sys.stdout.flush()
    print(message, end="\n" * bool(message), file=sys.stderr, flush=True)
    os._exit(status)  # Everything is closed, and unloading torch takes half a second.
