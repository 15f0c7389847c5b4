#!/usr/bin/env python3
"""Compiles bench/comparison, the program that race.py runs, once for each MPI ABI and once without MPI."""

import argparse
import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from baselines import BASELINES, ROOT, install_mpi

DEFAULT_PREFIX = ROOT / "build/release"
SOURCE_DIRECTORY = ROOT / "bench/comparison"
OUTPUT_DIRECTORY = ROOT / "build/comparison"
INCLUDE_DIRECTORIES = ["include", "tools", "frontends/hccl/include", "frontends/nccl/include"]
COMPILER = [os.environ.get("CXX", "g++"), "-std=c++23", "-O2", "-ftree-vectorize"]
# FlagBarrier needs prefetchw. There is no -march=native, because the program may be copied to another host.
TARGET_FLAGS = ["-mprfchw"] if platform.machine() == "x86_64" else []


def is_stale(output: Path, inputs: list[Path]) -> bool:
    return not output.exists() or any(output.stat().st_mtime < path.stat().st_mtime for path in inputs)


def compile_object(source: Path) -> Path:
    output = OUTPUT_DIRECTORY / f"{source.stem}.o"
    if is_stale(output, [source, *SOURCE_DIRECTORY.glob("*.h"), ROOT / "tools/bench/pattern.h"]):
        run_compiler(["-c", source, "-o", output])
    return output


def run_compiler(arguments: list[str | Path]) -> None:
    includes = [f"-I{ROOT / directory}" for directory in INCLUDE_DIRECTORIES]
    subprocess.run([*COMPILER, *TARGET_FLAGS, *includes, *arguments], check=True)


def build_program(abi: str | None, prefix: Path) -> Path:
    """Returns the program for the MPI installation `abi`, or for no MPI if `abi` is None.

    It links the librankfold in `prefix`, which the loader must find through LD_LIBRARY_PATH.
    """
    program = OUTPUT_DIRECTORY / f"compare-{abi or 'builds'}"
    if not SOURCE_DIRECTORY.exists():  # A bundle from scripts/many_core_check.sh has only the binaries.
        return program
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    sources = [SOURCE_DIRECTORY / name for name in ("main.cc", "rankfold_library.cc", "cell.cc")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        inputs = list(pool.map(compile_object, [*sources, ROOT / "tools/bench/pattern.cc"]))
    inputs.append(SOURCE_DIRECTORY / ("mpi_launcher.cc" if abi else "fork_launcher.cc"))
    if is_stale(program, inputs):
        flags = [f"-L{prefix}/lib", "-lrankfold", "-static-libstdc++", "-s", "-Wl,--allow-shlib-undefined"]
        if abi:
            mpi = install_mpi(abi)
            flags += ["-DOMPI_SKIP_MPICXX", f"-idirafter{mpi}/include", f"{mpi}/lib/libmpi.so"]
        run_compiler([*inputs, *flags, "-o", program])
    return program


def main() -> None:
    parser = argparse.ArgumentParser(description="Install the MPI baselines and compile a program for each.")
    parser.add_argument("--prefix", type=Path, default=DEFAULT_PREFIX, help="the Rankfold build to link")
    prefix = parser.parse_args().prefix
    for baseline in BASELINES.values():
        install_mpi(baseline.installation)
        build_program(baseline.abi, prefix)


if __name__ == "__main__":
    main()
