#!/usr/bin/env bash
# All that is worth knowing on a GPU machine, with no network. See docs/backends.md.
#
#   cargo build --release --workspace --bins --example device --features mage-cli/cuda,mage-cli/wgpu
#   benches/gpu.sh [MAGE [OUT]]
#
# MAGE is the binary (default target/release/mage), with `examples/device` beside it. Logs and
# figures go to OUT (default $OUT, or runs/gpu). A step that fails does not stop the rest.
#
#   STEPS     which of "doctor large sanitizer wgpu kuhn 0.6b 4b llm" to run (default: all but llm).
#             Each takes at most 10 minutes, and less once its kernels are in the cache
#   BACKEND   where mage runs (default cuda)
#   PYTHON    an interpreter with torch and transformers (default python3)
#   MODEL     for llm, which is all of `mage train kuhn-llm`: a folder, where the hub is out of reach
#   REHEARSE  1 shrinks every size and keeps PyTorch on the CPU, for tests/cuda-sim/run
set -uo pipefail
mage=${1:-target/release/mage}
out=${2:-${OUT:-runs/gpu}}
backend=${BACKEND:-cuda}
device=$(dirname "$mage")/examples/device
for program in "$mage" "$device"; do
  [ -x "$program" ] || { echo "$program is not a program: see the top of $0" >&2; exit 2; }
done
mkdir -p "$out"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0

tokens=128 torch=cuda smaller=() shorter=()
if [ "${REHEARSE:-}" = 1 ]; then
  tokens=6 torch=cpu
  smaller=(train.tasks=1 train.group=4 policy.tiny.{layers=2,width=64,heads=8,ffn=64,vocabulary=1024})
  shorter=(warm_start.{steps=2,tasks=2} train.{updates=2,tasks=1,group=4} eval.tasks=2)
fi

# step NAME SECONDS COMMAND...
step() {
  local name=$1 limit=$2 began=$SECONDS watcher=
  shift 2
  if command -v nvidia-smi >/dev/null; then
    nvidia-smi --id=0 --query-gpu=memory.used --format=csv,noheader,nounits --loop-ms=200 >"$scratch/memory" &
    watcher=$!
  fi
  timeout --signal=KILL "$limit" "$@" >"$out/$name.log" 2>&1
  local status=$?
  echo "== $name: exit code $status after $((SECONDS - began)) s"
  tail -n 24 "$out/$name.log"
  if [ -n "$watcher" ]; then
    kill "$watcher"
    echo "Peak memory on GPU 0: $(sort -n "$scratch/memory" | tail -n 1) MiB"
  fi
  [ "$status" = 0 ] || failures=$((failures + 1))
  return "$status"
}

# train PRESET SECONDS KEY=VALUE...
train() {
  local preset=$1 limit=$2 settings=()
  for setting in "${@:3}" "${shorter[@]}"; do settings+=(--set "$setting"); done
  step "$preset" "$limit" "$mage" train "$preset" --backend "$backend" --out "$scratch/$preset" "${settings[@]}"
  # The first updates also compile kernels, so the last ones show the speed.
  [ ! -f "$scratch/$preset/metrics.jsonl" ] ||
    tee "$out/$preset.jsonl" <"$scratch/$preset/metrics.jsonl" | tail -n 2 | cut -d, -f1-7
}

# qwen3 NAME LAYERS WIDTH HEADS FFN
qwen3() {
  local timed=("$tokens" train.{tasks=16,group=8} policy.lora_rank=16
    policy.tiny.{layers="$2",width="$3",heads="$4",ffn="$5",kv_heads=8,head_dim=128,vocabulary=151936,qk_norm=true}
    "${smaller[@]}")
  # The untuned run comes first, so that there are figures even if tuning from cold outlasts its limit.
  # The tuner keeps each choice as it makes it, and a later run goes on from there.
  step "$1-untuned" 200 env MAGE_AUTOTUNE=0 "$device" "$backend" "$scratch/$1" "${timed[@]}" || return
  cp "$scratch/$1/mage.json" "$out/$1-untuned.json"
  if step "$1-tuned" 230 "$device" "$backend" "$scratch/$1-tuned" "${timed[@]}"; then
    cp -r "$scratch/$1-tuned/." "$scratch/$1"
    cp "$scratch/$1/mage.json" "$out/$1.json"
  else
    echo "The ratios below are of the untuned run."
  fi
  step "$1-ratios" 170 "${PYTHON:-python3}" "$(dirname "$0")/peer/device.py" "$scratch/$1" --device "$torch"
}

sanitize() {
  command -v compute-sanitizer >/dev/null || { echo "== sanitizer: compute-sanitizer is not installed"; return; }
  # Only memory is at issue: the tuner's candidates may fail to launch, and doctor tries each by itself.
  step sanitizer 590 env MAGE_AUTOTUNE=0 compute-sanitizer --error-exitcode 1 --report-api-errors no \
    "$mage" doctor --backend cuda
}

nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv 2>/dev/null | tee "$out/card.csv"
for name in ${STEPS:-doctor large sanitizer wgpu kuhn 0.6b 4b}; do
  case $name in
    doctor) step doctor 300 "$mage" doctor --backend "$backend" ;;
    large) [ "${REHEARSE:-}" = 1 ] || step doctor-large 400 "$mage" doctor --backend "$backend" --large ;;
    sanitizer) sanitize ;;
    wgpu) step doctor-wgpu 300 "$mage" doctor --backend wgpu ;;
    kuhn) train kuhn 200 warm_start.steps=100 train.updates=30 eval.{every=0,tasks=1000} ;;
    0.6b) qwen3 qwen3-0.6b 28 1024 16 3072 ;;
    4b) qwen3 qwen3-4b 36 2560 32 9728 ;;
    llm) train kuhn-llm 590 ${MODEL:+"policy.model=$MODEL"} ;;
    *) echo "there is no step $name" >&2; exit 2 ;;
  esac
done
echo "$failures steps failed. The logs are in $out."
[ "$failures" = 0 ]
