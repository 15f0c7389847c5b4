import re
import shutil
import socket
from pathlib import Path

import pytest

NVCC = shutil.which("nvcc")
TOOLKIT = Path(NVCC or "/").parent.parent
NVIDIA_LIBRARY = next(TOOLKIT.glob("lib*/libnccl.so.2"), None) if NVCC else None
requires_nvidia_nccl = pytest.mark.skipif(NVIDIA_LIBRARY is None, reason="the CUDA toolkit has no NCCL here")
SUMS = "sums: 11 22 11 22"


@pytest.fixture
def run_program(run, root):
    flags = '-I"$NCCL_HOME/include" -L"$NCCL_HOME/lib" -lnccl'
    build_result = run(
        f"cc -std=c99 -Wall -Wextra -Werror '{root}/tests/cli/nccl_program.c' {flags}", "--nccl"
    )
    assert build_result.returncode == 0, build_result.stderr
    return lambda **variables: run("./a.out", "--nccl", **variables)


@requires_nvidia_nccl
def test_binary_built_against_nvidia_nccl_runs_unchanged(run, root, run_program):
    flags = (
        f"-I{TOOLKIT}/include -L{NVIDIA_LIBRARY.parent} -l:libnccl.so.2 -Wl,-z,now,--allow-shlib-undefined"
    )
    nvidia = run(f"cc -o theirs '{root}/tests/cli/nccl_program.c' {flags} && ./theirs", "--nccl")
    assert SUMS in nvidia.stdout, nvidia.stderr
    assert nvidia.stdout == run_program().stdout


@requires_nvidia_nccl
def test_every_nvidia_nccl_symbol_is_exported(run):
    def get_exports(library):
        return set(run(f'nm -Dj --defined-only "{library}"', "--nccl").stdout.split())

    nvidia = get_exports(NVIDIA_LIBRARY)
    assert len(nvidia) > 90
    assert nvidia - get_exports("$NCCL_HOME/lib/libnccl.so.2") == set()


def test_nvidia_nccl_is_shadowed_only_on_request(run, prefix):
    assert "rankfold/nccl" not in run('echo "$LD_LIBRARY_PATH $NCCL_HOME"').stdout
    assert not list((prefix / "lib").glob("libnccl*"))


def test_debug_levels_and_subsystems(run_program):
    def get_log(**variables):
        result = run_program(**variables)
        assert SUMS in result.stdout, result.stderr
        return "\n".join(line for line in result.stdout.splitlines() if " NCCL " in line)

    assert get_log() == ""
    assert re.fullmatch(r".*NCCL version 2\.28\.9.*", get_log(NCCL_DEBUG="VERSION"))
    warnings = get_log(NCCL_DEBUG="warn")
    assert re.search("NCCL WARN .*buffer is NULL", warnings)
    assert "Init COMPLETE" not in warnings
    details = get_log(NCCL_DEBUG="INFO")
    assert len(re.findall(r"^\S+:\d+:\d+ \[\d\] NCCL INFO .*Init COMPLETE", details, re.M)) == 2
    assert "all_reduce" not in details
    calls = get_log(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="COLL")
    assert "all_reduce" in calls
    assert "Init COMPLETE" not in calls
    assert "Init COMPLETE" not in get_log(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="^INIT")


def test_debug_file_name_expands_host_and_pid(run_program, tmp_path):
    assert "NCCL INFO" not in run_program(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE="log.%h.%p").stdout
    (get_log,) = tmp_path.glob("log.*")
    assert re.fullmatch(rf"log\.{socket.gethostname().split('.')[0]}\.\d+", get_log.name)
    assert "Init COMPLETE" in get_log.read_text()


@pytest.mark.parametrize(
    "text",
    [
        b"NCCL_DEBUG=INFO\nNCCL_SHM_DISABLE=1\n",
        b"\xef\xbb\xbfNCCL_DEBUG=INFO\r\n\r\n# NCCL_SHM_DISABLE=0\r\nNCCL_SHM_DISABLE=1",
        b"export NCCL_DEBUG='info'\n  nccl_shm_disable = 1 # for a test\nNCCL_SHM_DISABLE=0\n",
    ],
)
def test_config_file_has_lower_precedence_than_environment(run_program, tmp_path, text):
    (tmp_path / ".nccl.conf").write_bytes(text)
    named = {"NCCL_CONF_FILE": str(tmp_path / ".nccl.conf")}
    assert "next rank over tcp" in run_program(HOME=str(tmp_path)).stdout
    assert "next rank over tcp" in run_program(**named).stdout
    assert "next rank over shm" in run_program(**named, NCCL_SHM_DISABLE="0").stdout


@pytest.mark.parametrize(
    ("name", "value"),
    [("NCCL_CONF_FILE", "absent"), ("NCCL_ALGO", "bogus"), ("NCCL_BUFFSIZE", "-1"), ("NCCL_IB_TC", "256")],
)
def test_invalid_variable_is_reported(run_program, name, value):
    result = run_program(**{name: value})
    assert result.returncode == 1
    assert name in result.stderr


def test_nvidia_hardware_variables_are_accepted(run_program):
    variables = {
        "NCCL_NVB_DISABLE": "1",
        "NCCL_P2P_DISABLE": "1",
        "NCCL_BUFFSIZE": "65536",
        "NCCL_IB_DISABLE": "1",
    }
    assert SUMS in run_program(**variables).stdout


@pytest.mark.skipif(NVCC is None, reason="the emulated driver needs the CUDA toolkit")
def test_perf_programs_use_gpu_memory_if_available(run, root):
    command = "all_reduce_perf -b 8 -e 1M -f 32 -g 3"
    result = run(command, LD_LIBRARY_PATH=str(root / "build/release/tests/emulated"))
    assert result.returncode == 0, result.stderr
    assert "buffers in GPU memory" in result.stdout
    assert "Out of bounds values : 0 OK" in result.stdout
