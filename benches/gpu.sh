#!/usr/bin/env bash
# What is most worth knowing on a GPU machine, in ten minutes and with no network. See docs/gpus.md.
#
#   cargo build --release --workspace --bins --example device --features mage-cli/cuda
#   benches/gpu.sh [MAGE [OUT]]
#
# MAGE is the binary (default target/release/mage), with `examples/device` beside it. Each step's log
# and figures go to OUT (default $OUT, or runs/gpu) as they come, with a line in OUT/steps.tsv. The
# checks are first, and then the timings by their worth. A step that fails does not stop the rest.
#
#   LIMIT     seconds for it all (default 580). The steps that it has no time for are named at the end.
#             Compiled kernels are kept, so a second run gets further
#   STEPS     which of "doctor large sanitizer wgpu ranks training decoding 4b torch vllm kuhn int4
#             0.6b 1024 alfworld llm" to run (default: all but llm).
#             A step that is named here has all the time that is left
#   BACKEND   where mage runs (default cuda)
#   PYTHON    an interpreter with torch and transformers, and vllm if there is one (default python3)
#   MODEL     for llm, which is all of `mage train kuhn-llm`: a folder, where the hub is out of reach
#   REHEARSE  1 shrinks every size and keeps PyTorch on the CPU, for tests/cuda-sim/run
set -uo pipefail
mage=${1:-target/release/mage}
out=${2:-${OUT:-runs/gpu}}
backend=${BACKEND:-cuda}
python=${PYTHON:-python3}
peer=$(dirname "$0")/peer
device=$(dirname "$mage")/examples/device
for program in "$mage" "$device"; do
  [ -x "$program" ] || { echo "$program is not a program: see the top of $0" >&2; exit 2; }
done
mkdir -p "$out"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0 unfinished=()

tokens=128 long=1024 sequences="2 16384" streams="256 900" torch=cuda smaller=() shorter=()
if [ "${REHEARSE:-}" = 1 ]; then
  tokens=6 long=10 sequences="2 24" streams="5 12" torch=cpu
  smaller=(train.tasks=1 train.group=4 policy.tiny.{layers=2,width=64,heads=8,ffn=64,vocabulary=1024})
  shorter=(warm_start.{steps=2,tasks=2} train.{updates=2,tasks=2,group=4} eval.tasks=2)
fi

record() { printf '%s\t%s\t%s\n' "$name" "$@" | tee -a "$out/steps.tsv"; }

# step SECONDS COMMAND...
step() {
  local limit=$((${LIMIT:-580} - SECONDS)) began=$SECONDS watcher='' outcome
  [ -n "${STEPS:-}" ] || [ "$limit" -le "$1" ] || limit=$1
  shift
  if [ "$limit" -lt 10 ]; then
    unfinished+=("$name")
    record "no time left" ""
    return
  fi
  if command -v nvidia-smi >/dev/null; then
    nvidia-smi --id=0 --query-gpu=memory.used --format=csv,noheader,nounits --loop-ms=200 >"$scratch/memory" &
    watcher=$!
  fi
  timeout --kill-after=2 "$limit" "$@" >"$out/$name.log" 2>&1 </dev/null
  local status=$? took=$((SECONDS - began))
  if [ "$status" = 0 ]; then
    outcome=passed
  elif [ "$took" -ge "$limit" ]; then
    outcome="out of time" unfinished+=("$name")
  else
    outcome="FAILED with code $status" failures=$((failures + 1))
  fi
  [ -z "$watcher" ] || kill "$watcher"
  record "$outcome" "$took s${watcher:+, up to $(sort -n "$scratch/memory" | tail -n 1) MiB on GPU 0}"
  tail -n 20 "$out/$name.log" | cut -c1-300
}

# needs WHAT COMMAND...: whether the command succeeds. If not, the step is passed over.
needs() { "${@:2}" >/dev/null 2>&1 || { record "passed over" "it needs $1"; false; }; }
has_module() { "$python" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))"; }
# doctor lists the devices before it refuses the back end.
has_device() { grep -q "^  $1 (.*)$" < <("$mage" doctor --backend none); }
has_mpi() { command -v mpirun && grep -q libmpi < <(ldd "$mage"); }

# train SECONDS PRESET KEY=VALUE..., under any launcher in $launcher
train() {
  local settings=()
  for setting in "${@:3}" "${shorter[@]}"; do settings+=(--set "$setting"); done
  # shellcheck disable=SC2086
  step "$1" ${launcher:-} "$mage" train "$2" --backend "$backend" --out "$scratch/$name" "${settings[@]}"
  # The first updates also compile kernels, so the last ones show the speed.
  [ ! -f "$scratch/$name/metrics.jsonl" ] ||
    tee "$out/$name.jsonl" <"$scratch/$name/metrics.jsonl" | tail -n 2 | cut -d, -f1-7
}

# qwen3 SECONDS LAYERS WIDTH HEADS FFN [KEY=VALUE]..., with the words of any $work in place of $tokens
qwen3() {
  # shellcheck disable=SC2086
  step "$1" "$device" "$backend" "$out/$name" ${work:-$tokens} train.{tasks=16,group=8} \
    policy.lora_rank=16 policy.tiny.{kv_heads=8,head_dim=128,vocabulary=151936,qk_norm=true} \
    policy.tiny.{layers="$2",width="$3",heads="$4",ffn="$5"} "${@:6}" "${smaller[@]}"
}

# baseline SECONDS MODULE SCRIPT [ARGUMENT]...
baseline() {
  needs "$2" has_module "$2" && needs "the step 4b" test -f "$out/4b/mage.json" &&
    step "$1" "$python" "$peer/$3" "$out/4b" "${@:4}"
}

nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv 2>/dev/null | tee "$out/card.csv"
for name in ${STEPS:-doctor large sanitizer wgpu ranks training decoding 4b torch vllm kuhn int4 0.6b 1024 alfworld}; do
  case $name in
    doctor) step 130 "$mage" doctor --backend "$backend" ;;
    large) needs "a real card" test "${REHEARSE:-}" != 1 &&
      step 70 "$mage" doctor --backend "$backend" --large ;;
    sanitizer) needs compute-sanitizer command -v compute-sanitizer &&
      step 50 compute-sanitizer --error-exitcode 1 --report-api-errors no "$mage" doctor --backend cuda ;;
    wgpu) needs "the feature wgpu, and a driver" has_device wgpu:0 && step 30 "$mage" doctor --backend wgpu ;;
    ranks) needs "two GPUs" has_device cuda:1 && needs "mpirun, and the feature mpi" has_mpi &&
      launcher="mpirun -n 2 --bind-to none" train 40 kuhn warm_start.steps=5 train.updates=3 eval.{every=0,tasks=0} ;;
    # prime-rl publishes 6,229 tokens a second at the first shape on an H100, and vLLM's users 9,257 at the second.
    training) work="training $sequences" qwen3 90 36 2560 32 9728 policy.recompute=true ;;
    decoding) work="decoding $streams" qwen3 120 36 2560 32 9728 policy.lora_rank=0 ;;
    4b) qwen3 200 36 2560 32 9728 ;;
    torch) baseline 240 torch device.py --device "$torch" ;;
    vllm) baseline 120 vllm rollout_vllm.py ;;
    kuhn) train 100 kuhn warm_start.steps=100 train.updates=30 eval.{every=0,tasks=1000} ;;
    int4) qwen3 300 36 2560 32 9728 policy.precision=int4 ;;
    0.6b) qwen3 120 28 1024 16 3072 ;;
    1024) work=$long qwen3 590 36 2560 32 9728 train.tasks=4 ;;
    alfworld) train 590 alfworld ;;
    llm) train 590 kuhn-llm ${MODEL:+"policy.model=$MODEL"} ;;
    *) echo "there is no step $name" >&2; exit 2 ;;
  esac
done
echo "$failures steps failed. The logs are in $out."
[ "${#unfinished[@]}" = 0 ] || echo "For the rest, run it again with STEPS='${unfinished[*]}'."
[ "$failures" = 0 ]
