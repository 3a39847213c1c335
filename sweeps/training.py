"""Hands a ledger's missing work to Ray, again and again while that makes headway."""

from contextlib import ExitStack
from pathlib import Path

from rich.console import Console

from fedsweep.orchestrator.job import Failure, Job, Notice, Progress, Trial
from fedsweep.orchestrator.placement import Placement
from fedsweep.orchestrator.session import LOG, Session
from fedsweep.sweeps import usercode
from fedsweep.sweeps.ledger import Ledger
from fedsweep.sweeps.progress import Bar

FRUITLESS_PASSES = 2


def train(
    ledger: Ledger, placement: Placement, session: Session, sessions: ExitStack, console: Console
) -> Session:
    """Tune retries a trial a few times. Beyond that, or if Ray itself dies, a new session takes over.

    Returns the last session, which is still open.
    """
    settings = usercode.dumps({key: cell.setting for key, cell in ledger.assembly.cells.items()})
    failures, before, fruitless = ledger.record.failures, None, 0
    while todo := [(trial, round) for trial, _, round in ledger.unfinished() if trial.name not in failures]:
        reached = {trial.name: round for trial, round in todo}
        fruitless = fruitless + 1 if reached == before else 0
        if fruitless == FRUITLESS_PASSES:
            text = f"Its processes kept dying. {ledger.folder / LOG} has their last words."
            for name in reached:
                _fail(ledger, Failure(name, text), console)
            break
        if before is not None:
            console.print("Some trials were lost. Starting them again from their checkpoints.")
            sessions.close()
            session = sessions.enter_context(Session(session.address, dashboard=session.dashboard))
        before = reached
        seconds = {trial.name: placement.seconds(trial.setting, trial.runs) for trial, _ in todo}
        todo.sort(key=lambda pair: (pair[0].shape.actors, -seconds[pair[0].name]))
        job = _job(ledger, {trial.name: trial for trial, _ in todo})
        with Bar(console, job.rounds, {name: (reached[name], seconds[name]) for name in reached}) as bar:
            for event in session.run(job, ledger.assembly.data, settings):
                match event:
                    case Progress():
                        bar.update(event)
                    case Notice():
                        console.print(event.text)
                    case Failure():
                        _fail(ledger, event, console)
                        bar.update(Progress(event.trial, 0, done=True))
                    case OSError():
                        raise event
    return session


def _job(ledger: Ledger, trials: dict[str, Trial]) -> Job:
    spec = ledger.assembly.sweep.spec
    axes = {key: cell.axes for key, cell in ledger.assembly.cells.items()}
    places = {"home": str(Path.home()), "cwd": str(Path.cwd())}
    return Job(ledger.folder.absolute(), spec.rounds, trials, axes, **spec.recovery.model_dump(), **places)


def _fail(ledger: Ledger, failure: Failure, console: Console) -> None:
    is_new = failure.text not in ledger.record.failures.values()
    console.print(f"Trial {failure.trial} failed" + (f":\n{failure.text}" if is_new else " in the same way."))
    ledger.record.failures[failure.trial] = failure.text
    ledger.save()
