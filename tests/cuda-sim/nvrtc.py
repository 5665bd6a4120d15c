"""Compiles the kernels that simulated runs left with NVIDIA's own NVRTC, which needs no GPU.

It prints each kernel's registers, and exits with 1 if one does not compile, or if one of ours
spills more than a few words. See README.md.
"""

import argparse
import ctypes
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path

#: Bytes. With registers to spare, the compiler may still spill a word or two to fit one more block.
#: Whether it does depends on the order of CubeCL's output, which differs from run to run.
SPILL_LIMIT = 32


def compile_one(nvrtc: ctypes.CDLL, source: Path, options: list[str]) -> tuple[bool, str]:
    """Whether it compiled, and the compiler's log."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), None, 0, None, None)
    encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), encoded)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return status == 0, log.value.decode()


def main() -> int:
    """Returns the exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolkit", type=Path, help="holds lib and include")
    parser.add_argument("cache", type=Path, help="the runs' CUDA_SIM_CACHE")
    parser.add_argument("arch", help="such as sm_90a")
    args = parser.parse_args()
    for library in args.toolkit.glob("lib/libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    nvrtc = ctypes.CDLL(str(next(args.toolkit.glob("lib/libnvrtc.so.*"))))
    includes = [f"-I{args.toolkit}/include", f"-I{args.toolkit}/include/cccl"]
    options = [f"-arch={args.arch}", *includes, "-w", "--ptxas-options=-v"]

    sources, failed = sorted(args.cache.glob("*/kernels/*.cu")), 0
    with ThreadPoolExecutor(cpu_count()) as pool:
        results = pool.map(lambda source: compile_one(nvrtc, source, options), sources)
        for source, (compiled, log) in zip(sources, results, strict=True):
            facts = re.findall(r"\d+ registers|\d+ bytes (?:stack frame|spill stores)", log)
            spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))
            spilled *= source.name.startswith("mage_")
            fails = spilled > SPILL_LIMIT or not (compiled and facts)
            failed += fails
            verdict = "FAILED" if fails else "spills" if spilled else "ok"
            print(verdict, source.name, ", ".join(facts) if compiled else log)
    ours = sum(source.name.startswith("mage_") for source in sources)
    print(f"{args.arch}: {len(sources)} kernels, {ours} of them ours; {failed} failed")
    return int(failed > 0 or not ours)


if __name__ == "__main__":
    sys.exit(main())
