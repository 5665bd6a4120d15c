"""Functions for `on_update`. Each logs to the tracker's active run, and starts one if it must."""

from __future__ import annotations

import re
from collections.abc import Mapping


def to_wandb(metrics: Mapping[str, float]) -> None:
    """Logs to Weights & Biases."""
    import wandb

    run = wandb.run or wandb.init(project="mage")
    run.log(dict(metrics), step=int(metrics["update"]), commit=True)


def to_mlflow(metrics: Mapping[str, float]) -> None:
    """Logs to MLflow, with `_` for any mark that it refuses in a name."""
    import mlflow

    named = {re.sub(r"[^\w\- /]", "_", name): value for name, value in metrics.items()}
    mlflow.log_metrics(named, step=int(metrics["update"]))
