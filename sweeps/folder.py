"""Reads a results folder as tables. It needs neither torch nor the user's code, and runs none."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedsweep.orchestrator import checkpoint
from fedsweep.sweeps import manifest
from fedsweep.sweeps.results import COUNTERS, Results
from fedsweep.trainables.data.dataset import Array
from fedsweep.trainables.schedule import is_evaluated


def stamp(folder: Path) -> tuple[Any, ...]:
    """A cheap value that changes whenever the results do."""
    files = [folder / manifest.FILE, *folder.glob("trials/*.npz")]
    return tuple(sorted((each.st_ino, each.st_mtime_ns) for each in map(os.stat, files)))


def load(folder: Path) -> Results:
    """The results of the spec as last run, complete or not."""
    record = manifest.read(folder)
    wanted = [(key, run) for key, runs in record.wanted().items() for run in runs]
    numbers = {pair: number for number, pair in enumerate(wanted)}
    reached, failed = np.zeros(len(wanted), int), np.zeros(len(wanted), bool)
    blocks: dict[tuple[str, ...], list[Array]] = {}
    for trial, some in record.holders():
        saved, held = checkpoint.read(folder, trial), set(some)
        places = np.array([numbers[trial.setting, run] if run in held else -1 for run in trial.runs])
        reached[places[places >= 0]], failed[places[places >= 0]] = saved.round, trial.name in record.failures
        if saved.columns:
            saved.curves[:, 0] = places[saved.curves[:, 0].astype(int)]
            blocks.setdefault(tuple(saved.columns), []).append(saved.curves[saved.curves[:, 0] >= 0])

    runs = pd.DataFrame(
        [{axis: record.settings[key].axes[axis] for axis in record.axes} for key, _ in wanted]
    )
    for axis in record.axes:
        runs[axis] = runs[axis].astype(str) if runs[axis].dtype == object else runs[axis]  # 8 beside `full`
    runs["stepsize"] = np.array([stepsize for _, (stepsize, _) in wanted], float)
    runs["seed"] = [seed for _, (_, seed) in wanted]
    points = _points(blocks, record.spec)
    curves = pd.concat([runs.iloc[points["run"]].reset_index(drop=True), points.drop(columns="run")], axis=1)

    least = np.array([record.settings[key].least_loss for key, _ in wanted], float)
    first, last = (
        points.drop_duplicates("run", keep=end).set_index("run").reindex(runs.index)
        for end in ("first", "last")
    )
    stopped = last["round"].notna() & ~np.isfinite(last["train_loss"])
    complete = last["round"] == record.spec["rounds"]
    statuses = [stopped | (complete & _blew_up(first, last, least)), complete, failed]
    runs["status"] = np.select(statuses, ["diverged", "finished", "failed"], "unfinished")
    reached = reached.clip(max=record.spec["rounds"])
    runs["rounds_done"] = np.where(stopped, last["round"], reached).astype(int)
    runs["train_loss"] = last["train_loss"]
    runs["setting_key"] = [key for key, _ in wanted]
    runs["key"] = [f"{key}-{stepsize}-{seed}" for key, (stepsize, seed) in wanted]
    same = float(least[0]) if np.allclose(least, least[0], rtol=1e-12, atol=0) else None
    holdings = pd.DataFrame(record.holdings)
    return Results(folder, record.id, record.spec, record.versions, record.axes, curves, runs, holdings, same)


def _points(blocks: dict[tuple[str, ...], list[Array]], spec: dict[str, Any]) -> pd.DataFrame:
    """Every point, by run and round. A round that was only the end of a shorter sweep is left out."""
    frames = [pd.DataFrame(np.concatenate(parts), columns=list(names)) for names, parts in blocks.items()]
    empty = pd.DataFrame(columns=["run", *COUNTERS, "train_loss", "objective"], dtype=float)
    points = pd.concat(frames or [empty]).astype(dict.fromkeys(["run", *COUNTERS], "int64"))
    every, rounds = spec["evaluate"]["every"], spec["rounds"]
    shown = [round for round in points["round"].unique() if round == rounds or is_evaluated(round, every)]
    points = points[points["round"] <= rounds].reset_index(drop=True).sort_values(["run", "round"])
    final = ~points.duplicated("run", keep="last") & ~np.isfinite(points["train_loss"])
    return pd.DataFrame(points[points["round"].isin(shown) | final]).reset_index(drop=True)


def _blew_up(first: pd.DataFrame, last: pd.DataFrame, least: Array) -> Array:
    """Whether a run ended ten times as high as it began, measured from the optimum where that is known."""
    known = ~np.isnan(least)
    start, end = (np.where(known, each["objective"] - least, each["train_loss"]) for each in (first, last))
    risen: Array = end - start > 9 * np.abs(start) + 1e-5 * np.abs(np.nan_to_num(least))
    return risen
