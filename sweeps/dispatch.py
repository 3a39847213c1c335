"""Hands a ledger's missing work to Ray, again and again while that makes headway."""

from pathlib import Path

from rich.console import Console

from fedsweep.orchestrator.job import Failure, Job, Notice, Progress, Trial
from fedsweep.orchestrator.placement import Placement
from fedsweep.orchestrator.session import LOG, Session
from fedsweep.sweeps import shipping
from fedsweep.sweeps.ledger import Ledger
from fedsweep.sweeps.progress import Bar

FRUITLESS_PASSES = 2
HOPELESS_FAILURES = 3
"""After this many failed trials with not one round done by any, the rest are not tried."""


def train(ledger: Ledger, placement: Placement, session: Session, console: Console) -> None:
    """Tune retries a trial a few times. Beyond that, or if Ray itself dies, Ray is started anew."""
    settings = shipping.dumps({key: cell.setting for key, cell in ledger.assembly.cells.items()})
    rounds, before, fruitless = ledger.assembly.sweep.spec.rounds, None, 0
    while pending := _pending(ledger):
        left = sum(len(trial.runs) * (rounds - round) for trial, round in pending)
        fruitless = fruitless + 1 if left == before else 0
        if fruitless == FRUITLESS_PASSES:
            text = f"Its processes kept dying. {ledger.folder / LOG} has their last words."
            for trial, _ in pending:
                _fail(ledger, Failure(trial.name, text), console)
            return
        if before is not None:
            console.print("Some trials were lost. Starting them again from their checkpoints.")
            session.end()
            placement = ledger.plan(session)  # Hosts may have gone.
            ledger.save()
        before = left
        if not _pass(ledger, placement, session, settings, console):
            session.end()
            return


def _pending(ledger: Ledger) -> list[tuple[Trial, int]]:
    return [
        (trial, round) for trial, _, round in ledger.unfinished() if trial.name not in ledger.record.failures
    ]


def _pass(ledger: Ledger, placement: Placement, session: Session, settings: bytes, console: Console) -> bool:
    """One Tune search over all that is left. Returns whether there is hope for the rest."""
    assembly, pending = ledger.assembly, _pending(ledger)
    seconds = {trial.name: placement.seconds(trial.setting, trial.runs) for trial, _ in pending}
    pending.sort(key=lambda pair: (pair[0].shape.actors, -seconds[pair[0].name]))
    job = Job(
        folder=ledger.folder.absolute(),
        rounds=assembly.sweep.spec.rounds,
        trials={trial.name: trial for trial, _ in pending},
        axes={key: cell.axes for key, cell in assembly.cells.items()},
        home=str(Path.home()),
        cwd=str(Path.cwd()),
        **assembly.sweep.spec.recovery.model_dump(),
    )
    trained = False
    starts = {trial.name: (round, seconds[trial.name]) for trial, round in pending}
    with Bar(console, job.rounds, starts) as bar:
        for event in session.run(job, assembly.data, settings):
            match event:
                case Progress():
                    trained |= event.round > 0
                    bar.update(event)
                case Notice():
                    console.print(event.text)
                case Failure():
                    _fail(ledger, event, console)
                    bar.update(Progress(event.trial, 0, done=True))
                    if not trained and len(ledger.record.failures) >= HOPELESS_FAILURES:
                        return False
                case OSError():
                    raise event
    return True


def _fail(ledger: Ledger, failure: Failure, console: Console) -> None:
    is_new = failure.text not in ledger.record.failures.values()
    console.print(f"Trial {failure.trial} failed" + (f":\n{failure.text}" if is_new else " in the same way."))
    ledger.record.failures[failure.trial] = failure.text
    ledger.save()
