"""Runs PyTorch's own distributed_test suite with Gloo and with Rankfold, and compares the outcomes.

Many of its tests run only for a backend named gloo, so Rankfold runs a second time under that name. That
needs a torch in which Gloo is a plug-in, such as 2.16.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import unittest
from collections import Counter

QUICK_PATTERN = (
    "all_gather$|all_reduce_sum$|all_reduce_coalesced_group_max|broadcast_group|scatter_full_group|"
    "send_recv_any_source$|send_recv_with_tag$|sparse_all_reduce_sum$|monitored_barrier_gloo$|DataParallelCPU$"
)
# This test expects the backend's name in DDP's log, where torch writes "custom" for every plug-in.
KNOWN_FAILURES = ["test_ddp_logging_data_cpu"]


def replace_gloo():
    import torch.distributed as dist

    from rankfold.backend import create

    dist.Backend._ensure_backend_registered("gloo")
    dist.Backend.register_backend("gloo", lambda options, _: create("gloo", options), True, ["cpu"])


def run_suite(backend, pattern):
    from torch.testing._internal import common_distributed, common_utils

    import rankfold.extension

    rankfold.extension.load()
    if backend == "rankfold as gloo":
        replace_gloo()
    for feature in ("plugin", "ddp", "subgroup"):
        common_distributed.DistTestCases.backend_feature[feature].add("rankfold")
    from torch.testing._internal.distributed import distributed_test

    class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)  # Importing takes seconds.

    common_utils.SEED = 1234
    outcomes = {}
    Suite.setUpClass()
    for name in filter(re.compile(pattern).search, unittest.defaultTestLoader.getTestCaseNames(Suite)):
        result = unittest.TestResult()
        Suite(name).run(result)
        failures = [text for _, text in result.errors + result.failures]
        outcomes[name] = "failed" if failures else "skipped" if result.skipped else "passed"
        print(backend, name, outcomes[name], *failures, file=sys.stderr, flush=True)
    return outcomes


def run_suite_in_subprocess(backend, pattern):
    with tempfile.TemporaryDirectory() as directory:
        variables = {
            "BACKEND": backend.split()[-1],
            "WORLD_SIZE": "3",
            "TEMP_DIR": directory,
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        command = [
            sys.executable,
            __file__,
            "--only",
            pattern,
            "--run",
            backend,
            f"{directory}/outcomes.json",
        ]
        subprocess.run(command, env=os.environ | variables, check=True)
        with open(f"{directory}/outcomes.json") as file:
            return json.load(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the tests' names")
    parser.add_argument("--quick", dest="only", action="store_const", const=QUICK_PATTERN)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        outcomes = run_suite(arguments.run[0], arguments.only)
        with open(arguments.run[1], "w") as file:
            return json.dump(outcomes, file)
    runs = {
        name: run_suite_in_subprocess(name, arguments.only)
        for name in ("gloo", "rankfold", "rankfold as gloo")
    }
    for name, outcomes in runs.items():
        print(f"{name}: {dict(Counter(outcomes.values()))}")
    gloo, as_rankfold, as_gloo = runs.values()
    regressions = [
        t for t in gloo if gloo[t] == "passed" and (as_rankfold[t] == "failed" or as_gloo[t] != "passed")
    ]
    print(f"These pass only with Gloo: {regressions}")
    if set(regressions) - set(KNOWN_FAILURES) or "passed" not in as_rankfold.values():
        sys.exit(1)


if __name__ == "__main__":
    main()
