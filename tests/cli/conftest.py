import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "release"


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An install prefix that was relocated after installation, to a path containing a space."""
    directory = tmp_path_factory.mktemp("install")
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", directory / "first"], check=True, capture_output=True
    )
    return (directory / "first").rename(directory / "moved here")


@pytest.fixture
def run(prefix, tmp_path):
    """Runs a bash `command` in tmp_path after `source set_env.sh <option>`, with extra `variables`."""

    def run(command, option="", **variables):
        script = f'source "{prefix}/set_env.sh" {option} && {command}'
        return subprocess.run(
            ["bash", "-c", script],
            env=os.environ | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=200,
        )

    return run


@pytest.fixture(scope="session")
def fault_injector(tmp_path_factory):
    """A command prefix that preloads faults.c, which injects the faults set by FAULT_* variables."""
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    source = ROOT / "tests/cli/faults.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, f"-I{ROOT}/include", "-o", library], check=True)
    return f"env LD_PRELOAD={library}"


@pytest.fixture
def link_program(prefix, tmp_path):
    """Links `rankfold` as `name` at a path without spaces, which a launcher's remote shell would split."""

    def link_program(name):
        (tmp_path / name).symlink_to(prefix / "bin/rankfold")
        return tmp_path / name

    return link_program


@pytest.fixture
def rankfold(link_program):
    return link_program("rankfold")
