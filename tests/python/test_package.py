"""Tests the installed package as users run it: in new processes that do not import rankfold."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, fork_ranks, get_traffic, make_values, run_ranks
from testbed import Testbed

import rankfold.extension

BIN = Path(sys.executable).parent
JOB = """
import torch, torch.distributed as dist
dist.init_process_group("rankfold")
tensor = torch.arange(100_000) * (dist.get_rank() + 1)
dist.all_reduce(tensor)
size = dist.get_world_size()
assert torch.equal(tensor, torch.arange(100_000) * (size * (size + 1) // 2))
print(f"correct on {size}\\n", end="")
"""


def run_python(code, **variables):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True, cwd="/"
    )


def test_console_script_runs_the_benchmark():
    result = subprocess.run(
        [BIN / "rankfold", "bench", "-b", "1K", "-e", "2K", "-f", "2", "-p", "2"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.count("| success") == 2


def test_importing_torch_only_registers_the_backend_names():
    result = run_python(
        "import sys, torch.distributed as d; "
        "print([m for m in sys.modules if 'rankfold' in m], d.Backend.RANKFOLD, d.Backend.HCCL, "
        "d.Backend.default_device_backend_map['cpu'])"
    )
    assert (result.stdout, result.stderr) == ("['rankfold_autoload'] rankfold hccl gloo\n", "")


def test_hccl_is_not_registered_if_a_vendor_package_exists(tmp_path):
    (tmp_path / "torch_npu.py").touch()
    assert (
        run_python(
            "import torch.distributed as d; print(hasattr(d.Backend, 'HCCL'))", PYTHONPATH=str(tmp_path)
        ).stdout
        == "False\n"
    )


def test_error_names_the_missing_compiler(tmp_path):
    result = run_python(
        "import rankfold.extension as e; e.load()", CXX="no-such-compiler", RANKFOLD_CACHE_DIR=str(tmp_path)
    )
    assert "there is no no-such-compiler. It needs a C++20 compiler" in result.stderr


def test_torchrun_on_one_host(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    command = [BIN / "torchrun", "--master-addr=127.0.0.1", "--nproc-per-node=2", "job.py"]
    assert (
        subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
        == "correct on 2\n" * 2
    )


def test_torchrun_across_hosts(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    with Testbed(2) as testbed:
        flags = ["--nnodes=2", "--nproc-per-node=2", f"--master-addr={testbed.hosts[0].address}"]
        agents = [
            subprocess.Popen(
                [
                    *host.nsenter_command,
                    BIN / "torchrun",
                    *flags,
                    f"--node-rank={host.index}",
                    tmp_path / "job.py",
                ],
                stdout=subprocess.PIPE,
                text=True,
            )
            for host in testbed.hosts
        ]
        assert [agent.communicate(timeout=200)[0] for agent in agents] == ["correct on 4\n" * 2] * 2
        assert [agent.returncode for agent in agents] == [0, 0]
        assert testbed.hosts[1].get_bytes_sent() > 800_000


def check_all_reduce(rank):
    tensor = make_values(rank, 9000)
    dist.all_reduce(tensor)
    dist.barrier()
    assert_same(tensor, make_values(0, 9000) + make_values(1, 9000))


@pytest.mark.parametrize("backend", ["cpu:rankfold", "cpu:rankfold,cuda:gloo", "RankFold", "cpu:gloo"])
def test_backend_strings(backend):
    def body(rank):
        check_all_reduce(rank)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
        model(torch.tensor([2.0 * rank])).backward()
        assert model.module.weight.grad.item() == 1

    run_ranks(2, body, backend=backend)


@pytest.mark.parametrize("backend", ["rankfold", "hccl"])
def test_only_the_hccl_backend_reads_hccl_variables(backend):
    def body(rank):
        check_all_reduce(rank)
        assert (get_traffic()["tcp"] > 0) == (backend == "hccl")

    run_ranks(2, body, {"HCCL_INTRA_ROCE_ENABLE": 1}, backend)


def test_works_with_debug_level_detail():
    def body(rank):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        dist.group.WORLD = dist.new_group()
        check_all_reduce(rank)

    run_ranks(2, body)


def test_store_is_reusable_without_leaking_descriptors(tmp_path):
    rankfold.extension.load()

    def body(rank):
        store = dist.FileStore(str(tmp_path / "store"), 2)
        descriptors = []
        for _ in range(5):
            dist.init_process_group("rankfold", store=store, rank=rank, world_size=2)
            check_all_reduce(rank)
            dist.destroy_process_group()
            descriptors.append(len(os.listdir("/proc/self/fd")))
        deadline = time.monotonic() + 60  # The rendezvous server closes asynchronously.
        while len(os.listdir("/proc/self/fd")) > descriptors[0] + 2:
            assert time.monotonic() < deadline, descriptors
            time.sleep(0.01)

    fork_ranks(2, body)
