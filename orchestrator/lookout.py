"""Watches over trials that no host is there for. Tune would let them wait for ever, in silence."""

from collections.abc import Iterable

from ray.tune.experiment import Trial as TuneTrial

from fedsweep.orchestrator import hosts
from fedsweep.orchestrator.job import Notice, Shape
from fedsweep.orchestrator.placement import Host
from fedsweep.orchestrator.ticker import Ticker, name_of


class StrandedError(Exception):
    """Ends the search, so that what is left is planned again for the hosts that remain."""


class Lookout(Ticker):
    """Acts only while no trial runs, so that it never costs work."""

    said, hopeless = "", 0

    def tick(self, trials: list[TuneTrial]) -> None:
        patience = self.job.patience_seconds
        shapes = {self.job.trials[name_of(each)].shape for each in trials if each.status == TuneTrial.PENDING}
        running = any(trial.status == TuneTrial.RUNNING for trial in trials)
        if running or not shapes or _any_fits(shapes, hosts.present()):
            self.said, self.hopeless = "", 0
        elif _any_fits(shapes, hosts.obtainable()):
            self._say("Waiting for hosts: the autoscaler has been asked. `ray status` shows how that goes.")
            self.hopeless = 0
        else:
            self._say(f"Too few hosts are left for a trial. Waiting {patience:g} s for one to return.")
            self.hopeless += 1
            if self.hopeless > patience:
                raise StrandedError

    def _say(self, text: str) -> None:
        if text != self.said:
            self.tell(Notice(text))
        self.said = text


def _any_fits(shapes: Iterable[Shape], among: list[Host]) -> bool:
    return any(sum(host.holds(shape) for host in among) >= shape.actors for shape in shapes)
