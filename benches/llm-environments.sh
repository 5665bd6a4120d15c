#!/usr/bin/env bash
# Tests SmolLM2-135M-Instruct on one environment, then trains it for two updates. It shows that the
# parts fit together, and is far too small to show any learning.
#
#   benches/llm-environments.sh OUT textarena env.game=GuessTheNumber-v0 env.python=PYTHON
#   benches/llm-environments.sh OUT openspiel env.game=kuhn_poker 'population.opponents=["self"]'
set -euo pipefail
out=${1:?name a folder for the output} preset=${2:?name a preset}
mage=${MAGE:-target/release/mage}
settings=()
for setting in policy.model=HuggingFaceTB/SmolLM2-135M-Instruct policy.lora_rank=8 policy.thinking=false \
  policy.decoding=constrained policy.action_tokens=8 policy.note_tokens=24 policy.recompute=false \
  policy.micro_batch=1024 policy.cache_tokens=32768 prompt.list_actions=false meta.episodes=2 env.workers=1 \
  train.updates=2 train.tasks=1 train.group=2 train.learning_rate=0.0001 eval.tasks=0 "${@:3}"; do
  settings+=(--set "$setting")
done
mkdir -p "$out"
"$mage" eval "$preset" "${settings[@]}" --tasks "${TASKS:-4}" --transcripts "$out/$preset.jsonl"
"$mage" train "$preset" "${settings[@]}" --out "$out/$preset"
cat "$out/$preset/metrics.jsonl"
