"""Keeps a sweep's MLflow experiment equal to its folder.

Every pass starts from what MLflow holds, so a pass can be cut short anywhere.
"""

import json
from collections.abc import Callable, Iterable
from itertools import count

import sqlalchemy
from mlflow import MlflowClient, MlflowException, entities

from fedsweep.orchestrator.files import replacing
from fedsweep.sweeps.mirrors.background import RECORD
from fedsweep.sweeps.mirrors.content import KEY, Stored, Wanted, children, parents
from fedsweep.sweeps.mirrors.series import Sweep
from fedsweep.sweeps.mirrors.uris import DATABASES, database_file, redact, scheme
from fedsweep.sweeps.mirrors.views import view_tags
from fedsweep.sweeps.mirrors.writers import ClientWriter, SqliteWriter, create_database
from fedsweep.sweeps.results import Results

ID = "fedsweep.id"
"""The tag by which an experiment is found again: two sweeps can have one name."""
ARTIFACTS = ("report.html", "summary.csv")
SETTINGS_WITH_ARTIFACTS = 5
"""MLflow keeps artifacts by run, so each costs a copy of the report."""

Writer = ClientWriter | SqliteWriter


class Experiment:
    def __init__(self, uri: str, progress: Callable[[], None] = lambda: None, bulk: bool = True) -> None:
        self.uri, self.progress = uri, progress
        self.file = database_file(uri) if bulk else None
        self._written: Sweep | None = None
        self._parent_ids: list[str] = []

    def write(self, sweep: Sweep, closing: bool) -> None:
        """When `closing`, unfinished runs are closed and the report is uploaded."""
        if self.file:
            create_database(self.file)
        client = MlflowClient(self.uri)
        if not (sweep is self._written and sweep.ended):
            self._parent_ids = _update(self._writer(client, sweep), sweep, closing)
            self._written = sweep
        for parent in self._parent_ids[:SETTINGS_WITH_ARTIFACTS] if closing else []:
            client.log_text(parent, json.dumps(sweep.results.spec, indent=2, default=str), "spec.json")
            for name in ARTIFACTS:
                if (file := sweep.results.folder / name).exists():
                    client.log_artifact(parent, str(file))
                    self.progress()

    def _writer(self, client: MlflowClient, sweep: Sweep) -> Writer:
        results = sweep.results
        # A server chooses where artifacts go. Without one, MLflow would choose ./mlruns.
        local = (results.folder.absolute() / "artifacts").as_uri() if scheme(self.uri) in DATABASES else None
        experiment = _find(client, results) or _create(client, results, local)
        for name, view in view_tags(sweep).items():
            if experiment.tags.get(name) != view:
                client.set_experiment_tag(experiment.experiment_id, name, view)
        with replacing(results.folder / RECORD) as file:
            file.write_text(json.dumps({"uri": redact(self.uri), "experiment_id": experiment.experiment_id}))
        self.progress()
        if not (self.file and local):
            return ClientWriter(client, experiment, self.progress)
        engine = sqlalchemy.create_engine(
            self.uri, poolclass=sqlalchemy.NullPool, connect_args={"timeout": 20}
        )
        if experiment.artifact_location != local:
            SqliteWriter(engine, experiment, self.progress).relocate(local)
        return SqliteWriter(engine, client.get_experiment(experiment.experiment_id), self.progress)


def _find(client: MlflowClient, results: Results) -> entities.Experiment | None:
    found = client.search_experiments(
        filter_string=f"tags.`{ID}` = '{results.id}'", order_by=["creation_time"]
    )
    return found[0] if found else None


def _create(client: MlflowClient, results: Results, artifacts: str | None) -> entities.Experiment:
    """Numbers the name if another sweep's experiment, or a deleted one, has it."""
    tags = {ID: results.id, "mlflow.experimentKind": "custom_model_development"}
    for number in count(1):
        name = results.name[:200] + (f" ({number})" if number > 1 else "")
        try:
            created = client.create_experiment(name, artifacts, tags)
            break
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    return client.get_experiment(created)


def _update(writer: Writer, sweep: Sweep, closing: bool) -> list[str]:
    """Returns the ids of the settings' runs."""
    stored: dict[str, Stored] = {}
    twins = []
    for run in writer.read():
        if KEY in run.tags and stored.setdefault(run.tags[KEY], run) is not run:
            twins.append(run.id)
    parent_ids = _reconcile(writer, parents(sweep, closing), stored)
    _reconcile(writer, children(sweep, parent_ids, closing), stored)
    writer.delete([*twins, *(run.id for run in stored.values())])
    return parent_ids


def _reconcile(writer: Writer, wanted: Iterable[Wanted], stored: dict[str, Stored]) -> list[str]:
    """Adds to the stored runs that can be continued, and replaces the rest. Takes both out of `stored`."""
    pairs, outdated = [], []
    for run in wanted:
        old = stored.pop(run.key, None)
        if old and not run.continues(old):
            outdated.append(old.id)
            old = None
        pairs.append((old, run.change(old)))
    writer.delete(outdated)
    written = iter(writer.write([change for _, change in pairs if change]))
    return [old.id if old and not change else next(written) for old, change in pairs]
