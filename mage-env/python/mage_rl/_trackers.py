"""Functions for `on_update`. A training logs to the tracker's active run, or starts one.

A run that already has another training's figures gets no more: that training starts a new one.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

#: The folder of the training whose figures are being given.
TRAINING: ContextVar[str] = ContextVar("training", default="")

#: By each tracker's run's id, the training that it has, and the figures' last update.
_taken: dict[str, tuple[str, int]] = {}
#: The ids of the runs that were started here.
_ours: set[str] = set()
#: By the tracker, the run that was started beside a user's own active one.
_beside: dict[str, Any] = {}


def _claim(run_id: str, update: int) -> bool:
    """Whether the run can take this update, which it then has."""
    training, last = _taken.get(run_id, (TRAINING.get(), -1))
    # A resume may go back to its checkpoint. Only a new training in the same folder goes back to 1.
    is_free = training == TRAINING.get() and not update == 1 <= last
    if is_free:
        _taken[run_id] = training, update
    return is_free


def to_wandb(metrics: Mapping[str, float]) -> None:
    """Logs to Weights & Biases."""
    import wandb

    update, active = int(metrics["update"]), wandb.run
    runs = (run for run in (active, active and _beside.get("wandb")) if run)
    run = next((run for run in runs if _claim(run.id, update)), None)
    if run is None:
        if earlier := _beside.pop("wandb", None):
            earlier.finish()
        if active is None or active.id in _ours:
            run = wandb.init(project="mage", reinit="finish_previous")
        else:
            like = {"project": active.project, "mode": active.settings.mode, "group": active.group}
            run = _beside["wandb"] = wandb.init(**like, reinit="create_new")
        _ours.add(run.id)
        _claim(run.id, update)
    run.log(dict(metrics), step=update, commit=True)


def to_mlflow(metrics: Mapping[str, float]) -> None:
    """Logs to MLflow, with `_` for any mark that it refuses in a name."""
    import mlflow

    update, active = int(metrics["update"]), mlflow.active_run()
    runs = (run for run in (active, active and _beside.get("mlflow")) if run)
    run = next((run for run in runs if _claim(run.info.run_id, update)), None)
    if run is None:
        if active is None or active.info.run_id in _ours:
            mlflow.end_run()
            run = mlflow.start_run()
        else:
            # MLflow takes figures for a run that has ended.
            with mlflow.start_run(nested=True) as run:
                _beside["mlflow"] = run
        _ours.add(run.info.run_id)
        _claim(run.info.run_id, update)
    named = {re.sub(r"[^\w\- /]", "_", name): value for name, value in metrics.items()}
    mlflow.log_metrics(named, step=update, run_id=run.info.run_id)
