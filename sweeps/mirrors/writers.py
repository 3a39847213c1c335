"""Two ways to read and write an experiment's runs, with the same result."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, RunTag
from mlflow.store.tracking import DEFAULT_LOCAL_FILE_AND_ARTIFACT_PATH
from mlflow.store.tracking.dbmodels.models import SqlExperiment, SqlLatestMetric, SqlParam, SqlRun, SqlTag
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME
from mlflow.utils.time import get_current_time_millis
from sqlalchemy.dialects.sqlite import insert

from fedsweep.orchestrator.files import replacing
from fedsweep.sweeps.mirrors.content import Change, Stored

RUNS_PER_TRANSACTION = 500
"""Few enough that MLflow's UI and other sweeps wait for the database for under a second."""
NEW_RUN = {"user_id": "unknown", "source_type": "UNKNOWN", "lifecycle_stage": "active"}
# Points are nearly all of the rows, so they bypass SQLAlchemy's work on each.
# SQLite binds NaN as NULL, and MLflow stores it as a flagged 0.
INSERT_POINT = """
    INSERT INTO metrics (key, timestamp, step, run_uuid, value, is_nan)
    VALUES (?1, ?2, ?3, ?4, coalesce(?5, 0), ?5 IS NULL)
"""


@dataclass(frozen=True)
class ClientWriter:
    """Works with any tracking URI, at up to three calls a run."""

    client: MlflowClient
    experiment: Experiment
    progress: Callable[[], None]

    def read(self) -> list[Stored]:
        stored, token = [], None
        while True:
            page = self.client.search_runs([self.experiment.experiment_id], max_results=500, page_token=token)
            for run in page:
                # `metrics` has the values without their steps.
                latest = {m.key: (m.step, m.value) for m in run.data._metric_objs}
                stored.append(
                    Stored(run.info.run_id, run.info.status, run.data.params, run.data.tags, latest)
                )
            self.progress()
            if not (token := page.token):
                return stored

    def delete(self, ids: list[str]) -> None:
        for run_id in ids:
            self.client.delete_run(run_id)
            self.progress()

    def write(self, changes: list[Change]) -> list[str]:
        return [self._write(change) for change in changes]

    def _write(self, change: Change) -> str:
        run_id, tags, now = change.id, change.tags, get_current_time_millis()
        if not run_id:
            # The tags go in with the run, or a kill after this call would leave a run that nobody finds.
            run = self.client.create_run(self.experiment.experiment_id, now, tags, change.name)
            run_id, tags = run.info.run_id, {}
            self.progress()
        metrics = [
            Metric(name, value, now, step)
            for name, points in change.points.items()
            for step, value in zip(*points, strict=True)
        ]
        params = [Param(*param) for param in change.params.items()]
        self.client.log_batch(run_id, metrics, params, [RunTag(*t) for t in tags.items()], synchronous=True)
        self.progress()
        if change.id or change.status != "RUNNING":
            self.client.update_run(run_id, change.status, change.name if MLFLOW_RUN_NAME in tags else None)
            self.progress()
        return str(run_id)


@dataclass(frozen=True)
class SqliteWriter:
    """Inserts into MLflow's own tables in bulk, where the client would make three transactions a run."""

    engine: sql.Engine
    experiment: Experiment
    progress: Callable[[], None]

    def read(self) -> list[Stored]:
        own = SqlRun.experiment_id == int(self.experiment.experiment_id), SqlRun.lifecycle_stage == "active"
        with self.engine.connect() as database:

            def rows(table: Any, *columns: str) -> Any:
                query = sql.select(*table.__table__.c["run_uuid", *columns])
                return database.execute(query.where(table.run_uuid == SqlRun.run_uuid, *own)).all()

            stored = {run: Stored(run, status, {}, {}, {}) for run, status in rows(SqlRun, "status")}
            for run, key, value in rows(SqlParam, "key", "value"):
                stored[run].params[key] = value
            for run, key, value in rows(SqlTag, "key", "value"):
                stored[run].tags[key] = value
            for run, key, step, value, is_nan in rows(SqlLatestMetric, "key", "step", "value", "is_nan"):
                stored[run].latest[key] = step, math.nan if is_nan else value
        return list(stored.values())

    def delete(self, ids: list[str]) -> None:
        deleted = {"lifecycle_stage": "deleted", "deleted_time": get_current_time_millis()}
        with self.engine.begin() as database:
            _upsert(database, SqlRun, [{"run_uuid": run} | deleted for run in ids])

    def write(self, changes: list[Change]) -> list[str]:
        ids = [change.id or uuid.uuid4().hex for change in changes]
        runs = list(zip(ids, changes, strict=True))
        for start in range(0, len(runs), RUNS_PER_TRANSACTION):
            self._write(sorted(runs[start : start + RUNS_PER_TRANSACTION], key=lambda run: run[0]))
            self.progress()
        return ids

    def relocate(self, artifacts: str) -> None:
        """Points the experiment at `artifacts`, after its folder has moved."""
        number, old = int(self.experiment.experiment_id), self.experiment.artifact_location
        moved = sql.func.replace(SqlRun.artifact_uri, old, artifacts)
        with self.engine.begin() as database:
            database.execute(sql.update(SqlRun).filter_by(experiment_id=number).values(artifact_uri=moved))
            experiment = sql.update(SqlExperiment).filter_by(experiment_id=number)
            database.execute(experiment.values(artifact_location=artifacts))

    def _write(self, runs: list[tuple[str, Change]]) -> None:
        now = get_current_time_millis()
        constants = {"experiment_id": int(self.experiment.experiment_id), "start_time": now, **NEW_RUN}
        new, old, params, tags, latest = [], [], [], [], []
        points: list[tuple[str, int, int, str, float]] = []
        for run, change in runs:
            end = None if change.status == "RUNNING" else now
            row = {"run_uuid": run, "name": change.name, "status": change.status, "end_time": end}
            if change.id:
                old.append(row)
            else:
                artifacts = f"{self.experiment.artifact_location}/{run}/artifacts"
                new.append(row | constants | {"artifact_uri": artifacts})
            params += [{"run_uuid": run, "key": key, "value": value} for key, value in change.params.items()]
            tags += [{"run_uuid": run, "key": key, "value": value} for key, value in change.tags.items()]
            for key, (steps, values) in change.points.items():
                points += zip(repeat(key), repeat(now), steps, repeat(run), values, strict=False)
                is_nan = math.isnan(values[-1])
                last = {"step": steps[-1], "value": 0 if is_nan else values[-1], "is_nan": is_nan}
                latest.append({"run_uuid": run, "key": key, "timestamp": now} | last)
        with self.engine.begin() as database:
            database.exec_driver_sql("PRAGMA cache_size = -65536")
            _upsert(database, SqlRun, new)
            _upsert(database, SqlRun, old)
            _upsert(database, SqlParam, params)
            _upsert(database, SqlTag, tags)
            _upsert(database, SqlLatestMetric, latest)
            if points:
                database.exec_driver_sql(INSERT_POINT, points)


def _upsert(database: sql.Connection, table: Any, rows: list[dict[str, Any]]) -> None:
    if rows:
        statement, keys = insert(table), table.__table__.primary_key.columns.keys()
        changed = {column: statement.excluded[column] for column in rows[0] if column not in keys}
        database.execute(statement.on_conflict_do_update(keys, set_=changed), rows)


def create_database(file: Path) -> None:
    """Makes MLflow's tables, unless they exist.

    MLflow makes them in place, unlocked and in many transactions, which a second sweep or a kill would ruin.
    """
    if file.exists() and file.stat().st_size:
        return
    with FileLock(file.with_name(f".{file.name}.lock")):
        if file.exists() and file.stat().st_size:
            return
        store = SqlAlchemyStore("sqlite:///:memory:", DEFAULT_LOCAL_FILE_AND_ARTIFACT_PATH)
        with replacing(file) as temporary, store.engine.connect() as database:
            database.exec_driver_sql("VACUUM INTO ?", (str(temporary),))
