"""The saved views of MLflow's UI that `fedsweep ui` links to."""

import json
from typing import Any

from fedsweep.sweeps.mirrors.series import Sweep


def view_tags(sweep: Sweep) -> dict[str, str]:
    """Experiment tags, in the form in which the UI's own Share button saves a view."""
    # A loss that reaches zero or goes below it has no place on a log scale.
    scale = "linear" if (sweep.results.curves["train_loss"] <= 0).any() else "log"

    def lines(suffix: str) -> list[dict[str, Any]]:
        return [
            {"type": "LINE", "metricKey": name + suffix, "xAxisKey": "step", "displayPoints": False}
            | {"lineSmoothness": 0, "scaleType": "linear" if "accuracy" in name else scale}
            for name in sweep.metrics
        ]

    bars = [{"type": "BAR", "metricKey": name} for name in ("speedup", "best_stepsize")]
    axes = [f"params.`{axis}`" for axis in sweep.results.axes]
    figures = [f"metrics.`{name}`" for name in ("best_stepsize", "loss_mean", "loss_std", "speedup")]
    runs = [*axes, "params.`stepsize`", "params.`seed`", "metrics.`train_loss`", "tags.`status`"]
    settings = {"Best stepsize, by round": lines("_mean"), "Summary": bars}
    views = {
        "settings": _view("setting", "SHOW_ALL", [*axes, *figures], settings),
        "runs": _view("run", "FIRST_20_RUNS", runs, {"By round": lines("")}),
    }
    return {f"mlflow.sharedViewState.{name}": json.dumps(view) for name, view in views.items()}


def _view(
    kind: str, shown: str, columns: list[str], sections: dict[str, list[dict[str, Any]]]
) -> dict[str, Any]:
    return {
        "searchFilter": f"tags.kind = '{kind}'",
        "orderByKey": "tags.`order`" if kind == "setting" else "metrics.`train_loss`",
        "orderByAsc": True,
        "runsHiddenMode": shown,
        "selectedColumns": columns,
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "isReordered": True, "columns": min(len(charts), 2)}
            for name, charts in sections.items()
        ],
        "compareRunCharts": [
            chart | {"uuid": chart["metricKey"], "metricSectionId": name}
            for name, charts in sections.items()
            for chart in charts
        ],
    }
