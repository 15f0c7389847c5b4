"""Stored formats and the C ABI, checked against the files of release 0.3.1 in fixtures/."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import build_tools_directory, start_ranks, wait_until

FIXTURES = Path(__file__).parent / "fixtures/0.3.1"


def load_fixture(name):
    return json.loads((FIXTURES / name).read_text())


def get_schema(value, path=""):
    """Returns the set of (path, JSON type) in `value`. All items of an array share one path."""
    if isinstance(value, dict):
        children = [get_schema(item, f"{path}.{key}") for key, item in value.items()]
    elif isinstance(value, list):
        children = [get_schema(item, f"{path}[]") for item in value]
    else:
        children = []
    type_name = "number" if type(value) in (int, float) else type(value).__name__
    return {(path, type_name)}.union(*children)


def assert_same_schema(document, expected):
    assert (document["format"], document["version"]) == (expected["format"], expected["version"])
    assert get_schema(document) == get_schema(expected)


@pytest.fixture
def run_json(run, tmp_path):
    """Runs `command` in a copy of the fixture directory, and parses its standard output."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)

    def run_json(command, expected_status=0):
        result = run(command)
        assert result.returncode == expected_status, result.stdout + result.stderr
        return json.loads(result.stdout)

    return run_json


def test_bench_v1_is_read(run_json):
    (actual,) = run_json("rankfold report --json bench-v1.json")["runs"]
    expected = load_fixture("bench-v1.json") | {"version": 2}
    for row in actual["results"]:  # `rankfold report` derives these from "link".
        assert row.pop("limit_us") == pytest.approx(15 + row["bytes"] / 25)
        del row["share_of_limit"]
    assert {key: actual[key] for key in expected} == expected


def test_bench_v2_is_read(run_json):
    (actual,) = run_json("rankfold report --json bench-v2.json")["runs"]
    assert actual == load_fixture("bench-v2.json") | {"name": "bench-v2"}


def test_doctor_is_read(run_json):
    (actual,) = run_json("rankfold report --json doctor.json")["runs"]
    expected = load_fixture("doctor.json")
    assert (actual["members"], actual["findings"]) == (expected["ranks"], expected["findings"])
    keys = ("from", "to", "latency_us", "gb_per_s")
    assert actual["pairs"] == [{key: pair[key] for key in keys} for pair in expected["pairs"]]


@pytest.mark.parametrize("inputs", ["report.json", "bench-v2.json doctor.json"])
def test_report_is_read_and_reproduced(run_json, inputs):
    actual = run_json(f"rankfold report --json --title Fixture {inputs}")
    assert actual | {"rankfold": "0.3.1"} == load_fixture("report.json")


def test_compare_is_reproduced(run_json):
    actual = run_json("rankfold compare --json bench-v1.json bench-v2.json", expected_status=1)
    expected = load_fixture("compare.json")
    assert_same_schema(actual, expected)
    assert actual | {"warnings": None} == expected | {"warnings": None}


def test_tuning_file_is_loaded_by_the_library(run_json):
    command = (
        "RANKFOLD_TUNING_FILE=tuning.json rankfold bench -p 2 -b 1K -e 256K -f 16 -n 1 --no-limit --json"
    )
    # The library's automatic choices are one_shot, one_shot and sliced.
    assert [row["algorithm"] for row in run_json(command)["results"]] == ["sliced", "sliced", "one_shot"]


def test_tuning_file_is_extended_by_tune(run_json):
    actual = run_json("rankfold tune all_reduce -p 3 -b 1K -e 1K -n 1 --json -o tuning.json")
    expected = load_fixture("tuning.json")
    assert_same_schema(actual, expected)
    for key in ("choices", "measurements"):
        assert actual[key][:-1] == expected[key]


def test_rank_traces_merge_to_the_same_trace_and_summary(run_json, tmp_path):
    (tmp_path / "trace.json").unlink()
    summary = run_json("rankfold trace --json --from rank-traces -o trace.json")
    assert summary == load_fixture("trace-summary.json")
    assert json.loads((tmp_path / "trace.json").read_text()) == load_fixture("trace.json")


def test_env_has_the_same_schema_and_keeps_every_setting(run_json):
    actual, expected = (
        run_json("HCCL_BUFFSIZE=64 HCCL_BUFSIZE=1 rankfold env --json"),
        load_fixture("env.json"),
    )
    assert_same_schema(actual, expected)
    assert actual["unknown"] == expected["unknown"]
    settings = {setting["name"]: setting for setting in actual["settings"]}
    for setting in expected["settings"]:
        assert set(setting["aliases"]) <= set(settings[setting["name"]]["aliases"])


def test_explain_has_the_same_schema(run_json):
    actual = run_json("rankfold explain all_reduce -b 4K --hosts 2 -p 1 --json")
    assert_same_schema(actual, load_fixture("explain.json"))


def test_status_has_the_same_schema(run_json, prefix):
    with start_ranks([[build_tools_directory(prefix) / "job", "hang"]] * 3) as ranks:
        assert [rank.stdout.readline() for rank in ranks] == ["joined\n"] * 3
        actual = wait_until(
            lambda: run_json(f"rankfold status --json --interval 0.05 --patience 1000 --pid {ranks[0].pid}"),
            lambda document: (
                [rank["state"] for rank in document["jobs"][0]["communicators"][0]["ranks"]]
                == ["waiting", "waiting", "quiet"]
            ),
        )
    assert_same_schema(actual, load_fixture("status.json"))


def test_race_scores_are_written_unchanged(root, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(root / "bench")
    from cells import Cell
    from scores import Score, save_scores

    expected = load_fixture("race.json")
    keys = ("rankfold", "peer", "ratio", "floor", "fastest_peer")
    scores = [Score(Cell(**row["cell"]), *(row[key] for key in keys)) for row in expected["scores"]]
    save_scores(tmp_path / "race.json", scores)
    assert json.loads((tmp_path / "race.json").read_text()) == expected


def test_client_built_against_the_old_header_runs(run, prefix):
    flags = f"-I'{FIXTURES}/include' -L'{prefix}/lib' -l:librankfold.so.0"
    result = run(f"cc -std=c11 -Wall -Werror '{FIXTURES}/client.c' {flags} && mpirun.mpich -n 2 ./a.out")
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == [
        f"rank={rank} sums=1,8191 hosts=1 algorithm=sliced guards_intact=1 invalid_root_rejected=1"
        for rank in range(2)
    ]


@pytest.mark.parametrize("library", load_fixture("c-symbols.json"))
def test_every_c_symbol_is_still_exported(run, prefix, library):
    exported = run(f"nm -Dj --defined-only '{prefix}/lib/{library}'").stdout.split()
    assert set(load_fixture("c-symbols.json")[library]) - set(exported) == set()
