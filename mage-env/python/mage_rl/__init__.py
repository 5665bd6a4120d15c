"""Meta-reinforcement learning for language agents. The engine is the `mage` program.

run = mage_rl.train(env=MyEnv, settings={"train.updates": 200})
run.results
"""

from mage_bridge import Agent, Opening, Reset, Step, Tool, read_call
from mage_rl._commands import check, compare, evaluate, train
from mage_rl._dataset import Dataset
from mage_rl._engine import BadInput, Error
from mage_rl._parts import Group, Turn
from mage_rl._run import Run
from mage_rl._trackers import to_mlflow, to_wandb

__all__ = [
    "Agent",
    "BadInput",
    "Dataset",
    "Error",
    "Group",
    "Opening",
    "Reset",
    "Run",
    "Step",
    "Tool",
    "Turn",
    "check",
    "compare",
    "evaluate",
    "read_call",
    "to_mlflow",
    "to_wandb",
    "train",
]
