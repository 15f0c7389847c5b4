"""Builds and loads the C++ part of the PyTorch backend, which is specific to one build of torch.

`python -m rankfold.extension` builds it ahead of the first use.
"""

import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType

import torch

PACKAGE_DIRECTORY = Path(__file__).parent
SOURCE_DIRECTORY = PACKAGE_DIRECTORY / "source"
TORCH_DIRECTORY = Path(torch.__file__).parent


def find_loaded_libstdcxx() -> list[str]:
    """Returns the path of the libstdc++ that torch has loaded, as a list of at most one element."""
    return re.findall(r" (/.*/libstdc\+\+\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)[:1]


def get_libstdcxx_flags(compiler: list[str]) -> list[str]:
    """Returns linker flags with which the backend also loads if `compiler` is newer than torch's libstdc++.

    The backend shares exceptions and streams with torch, so it links the libstdc++ that torch has loaded.
    Only the symbols which that version lacks come from the compiler's static library, if it has one.
    """
    query = subprocess.run([*compiler, "-print-file-name=libstdc++.a"], capture_output=True, text=True)
    loaded = find_loaded_libstdcxx()
    if not loaded or not os.path.isabs(query.stdout):
        return []
    return [*loaded, "-static-libstdc++", "-Wl,--exclude-libs,ALL"]


def get_cache_path() -> Path:
    digest = hashlib.sha256((TORCH_DIRECTORY / "version.py").read_bytes() + sys.version.encode())
    digest.update("".join(map(os.path.basename, find_loaded_libstdcxx())).encode())
    for path in sorted(SOURCE_DIRECTORY.rglob("*.*")):
        digest.update(path.read_bytes())
    default_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rankfold"
    name = f"torch-{torch.__version__}-{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"
    return Path(os.environ.get("RANKFOLD_CACHE_DIR") or default_directory) / name


def compile_to(target: Path) -> None:
    # conda-forge keeps torch's headers and libraries in the environment's prefix.
    roots = [TORCH_DIRECTORY, Path(sys.base_prefix)]
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [
        *compiler,
        *["-std=c++20", "-O2", "-DNDEBUG", "-w", "-shared", "-fPIC", "-fvisibility=hidden", "-s"],
        *[
            f"-I{directory}"
            for directory in (
                SOURCE_DIRECTORY,
                sysconfig.get_path("include"),
                *(r / "include" for r in roots),
            )
        ],
        *["-x", "c++", "-", "-x", "none", "-o", str(target), str(PACKAGE_DIRECTORY / "lib/librankfold.so.0")],
        *[f"-L{root / 'lib'}" for root in roots],
        *["-lc10", "-ltorch_cpu", "-ltorch_python"],
    ]
    # One translation unit, because parsing torch's headers dominates the compile time.
    translation_unit = "".join(
        f'#include "torch_backend/{path.name}"\n' for path in sorted(SOURCE_DIRECTORY.glob("*/*.cc"))
    )
    advice = "It needs a C++20 compiler, which CXX can name, and Python's headers (Debian: g++ python3-dev)"
    try:
        command += get_libstdcxx_flags(compiler)
        subprocess.run(command, input=translation_unit, text=True, capture_output=True, check=True)
    except FileNotFoundError as error:
        raise RuntimeError(f"cannot build Rankfold's backend: there is no {command[0]}. {advice}") from error
    except subprocess.CalledProcessError as error:
        message = f"cannot build Rankfold's backend for torch {torch.__version__}"
        raise RuntimeError(f"{message}. {advice}. Compiler output:\n{error.stderr[:4000]}") from None


def build() -> Path:
    target = get_cache_path()
    if target.exists():
        return target
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = target.with_suffix(".lock").open("w")
    except OSError as error:
        raise RuntimeError(
            f"cannot write to {target.parent}; set RANKFOLD_CACHE_DIR to a directory"
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            print(f"rankfold: building the backend for torch {torch.__version__}, once", file=sys.stderr)
            temporary_path = target.with_suffix(f".{os.uname().nodename}.part")
            compile_to(temporary_path)
            temporary_path.rename(target)
    return target


@cache
def load() -> ModuleType:
    if torch.__version__ < "2.10":
        raise RuntimeError(f"Rankfold's backend needs torch 2.10 or newer, not {torch.__version__}")
    spec = importlib.util.spec_from_file_location("rankfold_torch_backend", build())
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "__main__":
    print(build())
