"""The updates that mage and PyTorch are timed on."""

from dataclasses import dataclass

from decoding import MODEL

#: A few updates after the warm start, so that the policy and its reference differ. One step each.
COMMON = ["train.updates=2", "train.minibatch=0", "eval.tasks=0", "eval.every=0"]
#: The paper's loss, which is all that the baseline has.
COMMON += ["loss.standardise=false", "loss.action.unlikelihood=0", "loss.action.cap_entropy=false"]
COMMON += ["loss.action.divide_by_episodes=false", "loss.action.divide_by_actions=false"]
COMMON += ["loss.soft_kl_cap=false", "policy.temperature=1"]
#: Small batches and AdamW, which is all that the baseline has.
KUHN = (
    "policy.tiny.rope_theta=10000",
    "warm_start.steps=300",
    "warm_start.tasks=32",
    "warm_start.learning_rate=[0.005,0.0005]",
    "train.muon=false",
    "train.tasks=32",
    "train.group=8",
    "train.learning_rate=[0.001,0.00005]",
)
#: Three episodes, as the tiny cases have, and an adapter on every layer, whatever the preset says.
PRETRAINED = (
    "meta.episodes=3",
    "policy.lora_layers=0",
    "warm_start.learning_rate=[0.001,0.0002]",
    "train.group=8",
    "train.learning_rate=[0.0002,0.00003]",
    "advantage.episode=1",
    "advantage.anchor_by_episode=false",
    "credit.gamma_traj=0.6",
    "loss.action.entropy=[0.3,0]",
)
#: Two episodes of one task. The rest is the recipe for a pretrained model.
LONG = (
    f"policy.model={MODEL}",
    "meta.episodes=1",
    "env.turns=1",
    "train.tasks=1",
    "train.group=2",
    "train.token_budget=0",
    "warm_start.steps=0",
)


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    name: str
    preset: str
    overrides: tuple[str, ...]
    #: How often the sides take turns, and the updates that each times in a turn.
    rounds: int
    repeats: int
    #: The baseline's micro-batch in tokens.
    budget: int
    free_tokens: int = 0
    #: Sequences of 128 tokens for the pass that shares nothing; 0 leaves that out.
    unshared_rows: int = 0
    #: The name of its speed-up over PyTorch's best, if that is a headline.
    headline: str = ""
    #: Settings of the timed update alone, which would make the run before it slow.
    timed: tuple[str, ...] = ()

    @property
    def is_tiny(self) -> bool:
        """Whether every weight trains, and not an adapter."""
        return self.name.startswith("tiny")


CASES = [
    Case("tiny-kuhn", "kuhn-quick", KUHN, 7, 3, 4096, unshared_rows=128),
    Case("tiny-tictactoe", "tictactoe", (), 7, 3, 4096),
    Case(
        "smollm2-constrained",
        "kuhn-llm",
        (*PRETRAINED, "train.tasks=2", "warm_start.steps=24", "warm_start.tasks=2"),
        3,
        1,
        1024,
        unshared_rows=8,
    ),
    Case(
        "granite-free",
        "kuhn-llm",
        (*PRETRAINED, f"policy.model={MODEL}", "train.tasks=1", "warm_start.steps=0"),
        3,
        1,
        1024,
        32,
        headline="free-best",
    ),
    Case(
        "granite-long", "alfworld", LONG, 3, 1, 2048, headline="long-best", timed=("env.turns=10",)
    ),
]
