import json

import pytest


def test_output_has_algorithm_times_and_steps(run):
    output = run("rankfold explain all_reduce -b 1M --hosts 4 -p 2 --latency 1ms --bandwidth 200Mbit").stdout
    assert "on 4 host(s) of 2 rank(s) uses pairwise: " in output
    assert "round 0, chunk 0: reduce input, rank 1 -> scratch" in output
    times = {line.split()[0]: float(line.split()[1]) for line in output.split("\n\n")[1].splitlines()[1:]}
    assert times["pairwise"] == pytest.approx(2000 + 1.5 * 2**20 / 25, rel=0.02)
    assert times["ring"] == pytest.approx(6000 + 1.5 * 2**20 / 25, rel=0.02)


def test_settings_affect_the_selection(run):
    command = "rankfold explain --hosts 5 --json"
    assert json.loads(run(command, HCCL_ALGO="level0:NA;level1:NB").stdout)["algorithm"] == "nb"
    assert "deterministic" in json.loads(run(command, HCCL_DETERMINISTIC="true").stdout)["reason"]


@pytest.mark.parametrize("shape", ["--hosts 4096 -p 1", "--hosts 512 -p 8"])
@pytest.mark.parametrize("collective", ["all_reduce", "broadcast", "reduce_scatter"])
def test_4096_ranks(run, collective, shape):
    answer = json.loads(run(f"rankfold explain {collective} {shape} --json").stdout)
    hops = {row["algorithm"]: row["hops"] for row in answer["simulated"]}
    assert hops["ring"] >= 511 > 30 > hops["nhr"]
    assert answer["algorithm"] != "ring"


@pytest.mark.parametrize(
    ("flags", "expected_message"), [("--latency 5", "--latency"), ("--rank 8", "rank"), ("fold", "fold")]
)
def test_invalid_input_is_reported(run, flags, expected_message):
    result = run(f"rankfold explain {flags}")
    assert result.returncode != 0
    assert expected_message in result.stderr
