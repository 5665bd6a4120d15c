#!/usr/bin/env bash
# All that we want to know on a GPU machine, within 8 minutes and with no network.
#
#   benches/gpu.sh [MAGE [OUT]]
#
# MAGE is a binary built with `--features cuda,wgpu` (default target/release/mage), and the logs and
# metrics go to OUT (default $OUT, or runs/gpu). BACKEND (default cuda) takes the training runs.
# Each step has a time limit of its own, and one that fails does not stop the rest.
set -uo pipefail
mage=${1:-target/release/mage}
out=${2:-${OUT:-runs/gpu}}
backend=${BACKEND:-cuda}
[ -x "$mage" ] || { echo "$mage is not a program: build it with --features cuda,wgpu" >&2; exit 2; }
mkdir -p "$out"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0

# step NAME SECONDS ARGUMENT...
step() {
  local name=$1 limit=$2 began=$SECONDS watcher=
  shift 2
  if command -v nvidia-smi >/dev/null; then
    nvidia-smi --id=0 --query-gpu=memory.used --format=csv,noheader,nounits --loop-ms=200 >"$scratch/memory" &
    watcher=$!
  fi
  timeout --signal=KILL "$limit" "$mage" "$@" >"$out/$name.log" 2>&1
  local status=$?
  echo "== $name: exit code $status after $((SECONDS - began)) s"
  tail -n 12 "$out/$name.log"
  if [ -n "$watcher" ]; then
    kill "$watcher"
    echo "Peak memory on GPU 0: $(sort -n "$scratch/memory" | tail -n 1) MiB"
  fi
  [ "$status" = 0 ] || failures=$((failures + 1))
}

# train NAME SECONDS KEY=VALUE...
train() {
  local name=$1 limit=$2 settings=()
  for setting in "${@:3}"; do settings+=(--set "$setting"); done
  step "$name" "$limit" train kuhn --backend "$backend" --out "$scratch/$name" --set eval.every=0 "${settings[@]}"
  # The first updates also compile kernels, so the last ones show the speed.
  [ ! -f "$scratch/$name/metrics.jsonl" ] || tee "$out/$name.jsonl" <"$scratch/$name/metrics.jsonl" | tail -n 2 | cut -d, -f1-7
}

# qwen3 NAME SECONDS LAYERS WIDTH HEADS FFN. Random weights write noise, so notes share nothing.
qwen3() {
  train "$1" "$2" "policy.tiny.layers=$3" "policy.tiny.width=$4" "policy.tiny.heads=$5" "policy.tiny.ffn=$6" \
    policy.tiny.kv_heads=8 policy.tiny.head_dim=128 policy.tiny.vocabulary=151936 policy.tiny.qk_norm=true \
    policy.lora_rank=16 policy.recompute=true policy.micro_batch=2048 policy.cache_tokens=32768 \
    warm_start.steps=0 train.updates=3 train.tasks=8 eval.tasks=0
}

nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv 2>/dev/null | tee "$out/card.csv"
step doctor-cuda 55 doctor --backend cuda --json
step doctor-wgpu 55 doctor --backend wgpu --json
train kuhn 80 warm_start.steps=100 train.updates=30 eval.tasks=1000
qwen3 qwen3-0.6b 100 28 1024 16 3072
qwen3 qwen3-4b 180 36 2560 32 9728
echo "$failures of 5 steps failed. The logs are in $out."
[ "$failures" = 0 ]
