import json
from pathlib import Path

import pytest


def make_results(*row_specs, **fields):
    """Returns a rankfold-bench document. A row spec is (bytes, time_us[, extra_fields])."""
    rows = [
        {
            "bytes": size,
            "time_us": times,
            "alg_bandwidth_gb_per_s": 1,
            "check": "success",
            **dict(*extra_fields),
        }
        for size, times, *extra_fields in row_specs
    ]
    document = {"format": "rankfold-bench", "version": 2, "test": "all_reduce", "ranks": 2, "results": rows}
    return json.dumps(document | fields)


def make_times(median, spread=1):
    return {"mean": median, "min": median - spread, "p50": median, "p90": median + spread}


@pytest.fixture
def run_compare(run, tmp_path):
    def run_compare(before, after, flags="", launcher=""):
        (tmp_path / "before").write_text(before)
        (tmp_path / "after").write_text(after)
        return run(f"{launcher} rankfold compare before after {flags}")

    return run_compare


def get_verdicts(result):
    return [row["verdict"] for row in json.loads(result.stdout)["results"]]


def test_verdict_per_size(run_compare):
    before = make_results(
        (1, make_times(100)),
        (2, make_times(100), {"algorithm": "ring"}),
        (3, make_times(100)),
        (4, make_times(100, 50)),
        (5, make_times(100)),
        (6, make_times(100)),
        (8, make_times(100)),
    )
    after = make_results(
        (1, make_times(109)),
        (2, make_times(125), {"algorithm": "tree"}),
        (3, make_times(50)),
        (4, make_times(125, 50)),
        (5, make_times(100) | {"mean": 900}),
        (6, make_times(100), {"check": "failed"}),
        (7, make_times(100)),
        ranks=4,
    )
    result = run_compare(before, after, "--json")
    assert get_verdicts(result) == [
        "same",
        "regression",
        "improvement",
        "noise",
        "same",
        "wrong",
        "new",
        "missing",
    ]
    document = json.loads(result.stdout)
    assert (document["format"], document["version"], result.returncode) == ("rankfold-compare", 1, 1)
    table = run_compare(before, after).stdout
    assert "+25.0%  regression; ring became tree" in table
    assert "warning: the runs differ in ranks: 2, then 4" in table


@pytest.mark.parametrize(("flags", "status"), [("", 1), ("--threshold 30", 0), ("--threshold 20%", 1)])
def test_threshold_determines_exit_status(run_compare, flags, status):
    assert (
        run_compare(
            make_results((8, make_times(100))), make_results((8, make_times(125)), version=1), flags
        ).returncode
        == status
    )


def test_text_tables_match_by_in_place_flag_and_only_rank_0_prints(run_compare):
    text = Path(__file__).with_name("pasted").joinpath("nccl.txt").read_text()
    slower = text.replace("163.8    6.40    9.60", "327.6    3.20    4.80")
    result = run_compare(text, slower, "--json", "mpirun.mpich -n 2")
    assert get_verdicts(result) == ["same"] * 5 + ["regression"] + ["same"] * 2


def test_fault_in_later_run_fails_the_comparison(run_compare):
    fault = {"check": "call", "severity": "fault", "summary": "a call failed"}
    result = run_compare(make_results((8, make_times(100))), make_results(findings=[fault]))
    assert (result.returncode, "fault: a call failed" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("before", "expected_message"),
    [
        (
            make_results((8, make_times(9)), test="broadcast"),
            "before has broadcast from 8 B to 8 B, but after has all_",
        ),
        (make_results((8, make_times(9), {"check": "maybe"})), "must be one of success, failed, off"),
        (make_results(*[(8, make_times(9))] * 2001), "more than 2000 results of 8 B"),
        (make_results((8, make_times(9)))[:-9], "must be complete JSON"),
    ],
    ids=["other test", "unknown check value", "too many", "truncated"],
)
def test_incomparable_files_are_rejected(run_compare, before, expected_message):
    result = run_compare(before, make_results((8, make_times(9))))
    assert (result.returncode, expected_message in result.stderr) == (2, True), result.stderr
