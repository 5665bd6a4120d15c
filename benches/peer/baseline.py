"""One MAGE update with transformers and peft.

It decodes in batches with a KV cache and SDPA, sorts batches by length, and runs the head only
where a token is drawn. With --merge, identical prompts are computed once, in the rollout and in
training. It draws each token, then feeds the one that mage drew, so that both sides do the same
work. It steps no environment and tokenises nothing; mage's time includes both. With --bf16 the
weights are bf16 and the logits f32. With --compile, compiling is done before the clock starts.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from batch import Target, Turn, by_length, by_prompt, load

Rows = Sequence[Sequence[int]]
#: Where the model is. `device.py` changes it.
DEVICE = "cpu"
#: The side of a large matmul.
SIDE = 2048
#: PPO's own, which `loss.clip = "auto"` gives.
CLIP = 0.2


def tensor(values: Any, dtype: Any = None) -> Tensor:
    """`values` where the model is."""
    return torch.tensor(values, dtype=dtype, device=DEVICE)


class Policy:
    """The weights that train, and the frozen reference."""

    def __init__(self, last: Path, start: Path, dtype: torch.dtype) -> None:
        read = transformers.AutoModelForCausalLM.from_pretrained
        options: dict[str, Any] = {"dtype": dtype, "attn_implementation": "sdpa"}
        self.lora: Any = None
        if (last / "adapter_config.json").exists():
            import peft

            base = peft.PeftConfig.from_pretrained(str(last)).base_model_name_or_path
            self.lora = peft.PeftModel.from_pretrained(
                read(str(base), **options),
                str(last),
                is_trainable=True,
                autocast_adapter_dtype=False,
            )
            self.lora.load_adapter(str(start), "reference", autocast_adapter_dtype=False)
            self.model = self.frozen = self.lora.get_base_model()
        else:
            self.model, self.frozen = read(last, **options), read(start, **options)
        self.use(reference=False)
        named = self.model.named_parameters()
        self.trained = [p for _, p in sorted(named, key=lambda item: item[0]) if p.requires_grad]

    def use(self, reference: bool) -> Any:
        """The model to call."""
        if self.lora is not None:
            self.lora.set_adapter("reference" if reference else "default")
        return self.frozen if reference else self.model


def compile_layers(model: Any) -> None:
    """Compiles each layer for passes with no cache, and its norms and feed-forward block for all.

    A cache would have every layer compiled again, for its own index.
    """
    torch._dynamo.config.recompile_limit = 64

    def choose(eager: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(eager, dynamic=True)

        def forward(*args: Any, **named: Any) -> Any:
            has_cache = any(isinstance(x, transformers.Cache) for x in (*args, *named.values()))
            return (eager if has_cache else compiled)(*args, **named)

        return forward

    for layer in model.model.layers:
        for name, part in layer.named_children():
            if name.endswith(("norm", "mlp")):
                part.compile(dynamic=True)
        layer.forward = choose(layer.forward)


def padded(rows: Rows, left: bool) -> tuple[Tensor, Tensor]:
    """Token ids, and the mask of those that are real."""
    width = max(map(len, rows))

    def pad(row: Sequence[int]) -> list[int]:
        return [0] * (width - len(row)) + list(row) if left else [*row] + [0] * (width - len(row))

    ids, mask = [pad(row) for row in rows], [pad([1] * len(row)) for row in rows]
    return tensor(ids, torch.long), tensor(mask, torch.long)


def extend(model: Any, ids: Tensor, mask: Tensor, cache: Any) -> Tensor:
    """The hidden states of `ids`, which are added to `cache`. `mask` covers both."""
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
    hidden: Tensor = model.model(
        ids,
        attention_mask=mask,
        position_ids=positions,
        past_key_values=cache,
        use_cache=cache is not None,
    ).last_hidden_state
    return hidden


def log_softmax(model: Any, hidden: Tensor, targets: Sequence[Target]) -> Tensor:
    """Each target's distribution, over the tokens that were allowed."""
    logits = model.lm_head(hidden / getattr(model.config, "logits_scaling", 1)).float()
    limited = [(row, target.allowed) for row, target in enumerate(targets) if target.allowed]
    if limited:
        mask = torch.zeros_like(logits)
        mask[[row for row, _ in limited]] = -1e30
        mask[tuple(zip(*((row, t) for row, allowed in limited for t in allowed), strict=True))] = 0
        logits = logits + mask
    return torch.log_softmax(logits, -1)


def roll_out(model: Any, turns: list[Turn], merge: bool, budget: int) -> None:
    """Samples every round."""
    ordered = sorted(turns, key=lambda turn: turn.round)
    for _, together in itertools.groupby(ordered, key=lambda turn: turn.round):
        prompts = by_prompt(list(together), merge)
        for batch in by_length(prompts, lambda shared: len(shared[0].prompt), budget):
            streams = [turn for shared in batch for turn in shared]
            source = tensor([i for i, shared in enumerate(batch) for _ in shared])
            steps = max(len(turn.fed) for turn in streams)
            cache = transformers.DynamicCache() if steps else None
            ids, mask = padded([shared[0].prompt for shared in batch], left=True)
            hidden, mask = extend(model, ids, mask, cache)[:, -1][source], mask[source]
            if merge and cache is not None:
                cache.batch_select_indices(source)
            fed, _ = padded([turn.fed for turn in streams], left=False)
            for step in range(steps + 1):
                due = [(i, t) for i, s in enumerate(streams) for t in s.targets if t.offset == step]
                if due:
                    rows, targets = zip(*due, strict=True)
                    torch.multinomial(log_softmax(model, hidden[list(rows)], targets).exp(), 1)
                if step < steps:
                    mask = torch.nn.functional.pad(mask, (0, 1), value=1)
                    hidden = extend(model, fed[:, step : step + 1], mask, cache)[:, 0]


def hidden_states(model: Any, batch: list[list[Turn]]) -> Tensor:
    """A row for each target of each turn."""
    # Identical responses to one prompt are one sequence.
    keys = [(i, turn.fed) for i, shared in enumerate(batch) for turn in shared]
    rows = {key: row for row, key in enumerate(dict.fromkeys(keys))}
    turns = [turn for shared in batch for turn in shared]
    row = [rows[key] for key, turn in zip(keys, turns, strict=True) for _ in turn.targets]
    if len(rows) == len(batch):
        ids, _ = padded([batch[i][0].prompt + fed for i, fed in rows], left=False)
        place = [len(turn.prompt) - 1 + t.offset for turn in turns for t in turn.targets]
        whole: Tensor = model.model(ids, use_cache=False).last_hidden_state
        return whole[row, place]

    cache, source = transformers.DynamicCache(), tensor([i for i, _ in rows])
    ids, mask = padded([shared[0].prompt for shared in batch], left=True)
    first = extend(model, ids, mask, cache)[:, -1:][source]
    cache.batch_select_indices(source)
    fed, _ = padded([fed for _, fed in rows], left=False)
    rest = extend(model, fed, torch.cat([mask[source], torch.ones_like(fed)], 1), cache)
    return torch.cat([first, rest], 1)[row, [t.offset for turn in turns for t in turn.targets]]


def score(
    model: Any, turns: list[Turn], merge: bool, budget: int
) -> Iterator[tuple[list[Turn], Tensor, Tensor]]:
    """Each micro-batch's turns, and its targets' log-probs and entropies."""

    def length(shared: list[Turn]) -> int:
        return len(shared[0].prompt) + sum(map(len, {turn.fed for turn in shared}))

    for batch in by_length(by_prompt(turns, merge), length, budget):
        flat = [turn for shared in batch for turn in shared]
        targets = [target for turn in flat for target in turn.targets]
        logprobs = log_softmax(model, hidden_states(model, batch), targets)
        picked = logprobs[range(len(targets)), [target.token for target in targets]]
        yield flat, picked, -(logprobs.exp() * logprobs).sum(-1)


def per_token(turns: list[Turn], values: Sequence[float]) -> Tensor:
    """Each turn's value, once for each of its targets."""
    return tensor([v for turn, v in zip(turns, values, strict=True) for _ in turn.targets])


def learn(
    policy: Policy, turns: list[Turn], loss: dict[str, Any], merge: bool, budget: int
) -> float:
    """Leaves the loss's gradient in the weights, and returns the loss."""

    def setting(turn: Turn, name: str) -> float:
        value = loss["note" if turn.is_note else "action"][name]
        return float(value[0] if isinstance(value, list) else value)

    reference: dict[Turn, Tensor] = {}
    with torch.no_grad():
        anchored = [turn for turn in turns if setting(turn, "kl")]
        for flat, logprobs, _ in score(policy.use(reference=True), anchored, merge, budget):
            sizes = [len(turn.targets) for turn in flat]
            reference.update(zip(flat, torch.split(logprobs, sizes), strict=True))

    counts = [sum(len(t.targets) for t in turns if t.is_note == kind) for kind in (False, True)]
    total = 0.0
    for flat, logprobs, entropy in score(policy.use(reference=False), turns, merge, budget):
        old = tensor([target.logprob for turn in flat for target in turn.targets])
        advantage, ratio = per_token(flat, [t.advantage for t in flat]), (logprobs - old).exp()
        counted = torch.where(
            advantage >= 0,
            ratio.clamp(max=1 + CLIP),
            ratio.clamp(1 - CLIP, loss["dual_clip"]),
        )
        anchors = [reference[t] if t in reference else old.new_zeros(len(t.targets)) for t in flat]
        gap = torch.cat(anchors) - logprobs
        kl, bonus = (
            per_token(flat, [setting(t, name) for t in flat]) for name in ("kl", "entropy")
        )
        terms = -advantage * counted + kl * (gap.expm1() - gap).clamp(max=10) - bonus * entropy
        weight = per_token(flat, [setting(t, "weight") / counts[t.is_note] for t in flat])
        part = (weight * terms).sum()
        torch.autograd.backward(part)
        total += part.item()
    return total


def update(policy: Policy, args: argparse.Namespace) -> dict[str, Any]:
    """Times whole updates, and compares the gradient with mage's. A probe has only a few turns."""
    turns, config = load(args.work / "batch.json")
    optimiser = torch.optim.AdamW(policy.trained, lr=0.0, fused=True)

    def once(turns: list[Turn]) -> tuple[float, float]:
        optimiser.zero_grad()
        model = policy.use(reference=False)
        with torch.inference_mode():
            roll_out(model, turns, args.merge, 4 * args.budget)
        loss = learn(policy, turns, config["loss"], args.merge, args.budget)
        norm = torch.nn.utils.clip_grad_norm_(policy.trained, 1.0).item()
        optimiser.step()
        return loss, norm

    few = sample(turns, args.budget)
    if args.compile or args.mode == "probe":
        once(few)
    seconds = []
    for _ in range(args.repeats):
        start, compiling = time.perf_counter(), compile_seconds()
        loss, norm = once(few if args.mode == "probe" else turns)
        seconds.append(time.perf_counter() - start - (compile_seconds() - compiling))
    ours = torch.cat([p.grad.flatten() for p in policy.trained]).float() * max(norm + 1e-6, 1.0)
    theirs = torch.frombuffer(
        bytearray((args.work / "gradient.f32").read_bytes()), dtype=ours.dtype
    )
    error = torch.dist(ours, theirs).item() / norm
    drawn = sum(len(turn.targets) for turn in turns) / len(turns)
    return {"seconds": seconds, "loss": loss, "gradient_error": error, "drawn_per_turn": drawn}


def sample(turns: list[Turn], budget: int) -> list[Turn]:
    """Some actions and some notes, of about `budget` tokens in all."""
    few = []
    for is_note in (False, True):
        alike = [turn for turn in turns if turn.is_note == is_note]
        few += alike[: max(2, budget // 2 // len(turns[-1].prompt))]
    return few


def compile_seconds() -> float:
    """The time spent on compiling so far, which a new shape may yet add to."""
    spent = torch._dynamo.utils.calculate_time_spent()
    return float(spent.get("total_wall_time", 0))


def unshared(policy: Policy, args: argparse.Namespace) -> dict[str, Any]:
    """Times a forward and backward pass with a loss on every token, and a large matmul."""
    sequences = torch.tensor(json.loads((args.work / "sequences.json").read_text()))
    seconds = []
    for _ in range(args.repeats):
        start, total = time.perf_counter(), 0.0
        for ids in torch.split(sequences, args.budget // (sequences.shape[1] - 1)):
            logits = policy.model(ids[:, :-1], use_cache=False).logits.flatten(0, 1)
            loss = torch.nn.functional.cross_entropy(logits, ids[:, 1:].flatten(), reduction="sum")
            torch.autograd.backward(loss)
            total += loss.item()
        seconds.append(time.perf_counter() - start)
    return {
        "seconds": seconds,
        "loss": total,
        "product_rate": 2 * SIDE**3 / min(matmul_seconds(torch.float32)),
    }


def matmul_seconds(dtype: torch.dtype) -> list[float]:
    """The times of up to five large matmuls."""
    square = torch.rand(SIDE, SIDE, dtype=dtype)
    seconds: list[float] = []
    # Without its instructions, one in bf16 takes seconds.
    while len(seconds) < 5 and sum(seconds) < 2:
        start = time.perf_counter()
        torch.mm(square, square)
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    """Prints one JSON object."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["update", "probe", "unshared", "matmul"])
    parser.add_argument(
        "work", type=Path, help="holds the exports `last` and `start`, and the batch"
    )
    parser.add_argument("--merge", action="store_true")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--budget", type=int, default=1024, help="tokens in a micro-batch")
    args = parser.parse_args()
    dtype = torch.bfloat16 if args.bf16 else torch.float32
    if args.mode == "matmul":
        print(json.dumps({"seconds": matmul_seconds(dtype)}))
        return
    policy = Policy(args.work / "last", args.work / "start", dtype)
    for model in {policy.model, policy.frozen} if args.compile else ():
        compile_layers(model)
    print(json.dumps((unshared if args.mode == "unshared" else update)(policy, args)))


if __name__ == "__main__":
    main()
