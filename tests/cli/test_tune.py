"""`rankfold tune`, and how the library loads a tuning file."""

import json

import pytest
from testbed import Testbed

QUICK = "-b 1K -e 4K -n 1"
CHOICE = {"hosts": 1, "ranks": 2, "collective": "all_reduce", "min_bytes": 0, "max_bytes": 2047}


def make_tuning_file(*choices, **fields):
    return json.dumps({"format": "rankfold-tuning", "version": 1, "choices": choices} | fields)


def get_algorithms(result):
    assert result.returncode == 0, result.stderr
    return [row["algorithm"] for row in json.loads(result.stdout)["results"]]


@pytest.fixture
def get_selected(run):
    def get_selected(variables="", ranks=2):
        return get_algorithms(run(f"{variables} rankfold bench -p {ranks} {QUICK} -f 4 --no-limit --json"))

    return get_selected


def test_slow_algorithm_is_replaced_and_the_library_loads_the_file(
    run, fault_injector, get_selected, tmp_path
):
    default_algorithm = get_selected()[0]
    result = run(
        f'{fault_injector} rankfold tune all_reduce -p 2 {QUICK} -o "it\'s tuned"',
        FAULT_SLOW=default_algorithm,
    )
    document = json.loads((tmp_path / "it's tuned").read_text())
    assert (document["format"], document["version"]) == ("rankfold-tuning", 1)
    assert [
        (row["bytes"], row["median_us"][default_algorithm] > 200_000) for row in document["measurements"]
    ] == [
        (1024, True),
        (4096, True),
    ]
    selected = [
        next(row["algorithm"] for row in document["choices"] if row["min_bytes"] <= size <= row["max_bytes"])
        for size in (1024, 4096)
    ]
    assert default_algorithm not in selected
    assert get_selected(result.stdout.split("give every rank ")[1].strip()) == selected


def test_multi_host_tuning_preserves_other_entries(link_program, tmp_path):
    file = tmp_path / "tuning.json"
    older = CHOICE | {"algorithm": "leaders"}
    file.write_text(make_tuning_file(older, CHOICE | {"hosts": 2, "ranks": 4, "algorithm": "ring"}))
    with Testbed(2) as testbed:
        start = [*testbed.make_launcher_command("mpich", [2, 2]), link_program("rankfold")]
        result = testbed.run(
            [
                *start,
                "tune",
                "all_reduce",
                "all_gather",
                "-b",
                "4K",
                "-e",
                "4K",
                "-n",
                "1",
                "--json",
                "-o",
                file,
            ]
        )
        assert result.stdout == file.read_text(), result.stderr
        bench = [*start, "bench", "-b", "4K", "-e", "4K", "-n", "1", "--no-limit", "--json"]
        used = get_algorithms(testbed.run(bench, {"RANKFOLD_TUNING_FILE": str(file)}))
    preserved, *new = json.loads(result.stdout)["choices"]
    assert preserved == older
    assert {(row["hosts"], row["ranks"], row["min_bytes"]) for row in new} == {(2, 4, 4096)}

    assert [row["algorithm"] for row in new if row["collective"] == "all_reduce"] == used


def test_default_collectives(run):
    choices = json.loads(run("rankfold tune -p 2 -b 1K -e 1K -n 1 --json").stdout)["choices"]
    assert {row["collective"] for row in choices} >= {"all_reduce", "reduce", "all_to_all", "broadcast"}


def test_choice_applies_to_its_sizes_and_rank_count_and_settings_override_it(get_selected, tmp_path):
    (tmp_path / "file").write_text(make_tuning_file(CHOICE | {"algorithm": "leaders"}))
    assert get_selected("RANKFOLD_TUNING_FILE=file") == ["leaders", get_selected()[1]]
    assert "leaders" not in get_selected("RANKFOLD_TUNING_FILE=file", ranks=3)
    assert get_selected("RANKFOLD_TUNING_FILE=file RANKFOLD_HOST_ALGO=sliced") == ["sliced"] * 2


def test_different_choices_across_ranks_fail_initialization(run, tmp_path):
    for name, algorithm in (("0", "leaders"), ("1", "sliced"), ("copy", "leaders")):
        (tmp_path / name).write_text(make_tuning_file(CHOICE | {"algorithm": algorithm}))
    rank = "-n 1 env RANKFOLD_TUNING_FILE={} all_reduce_test -b 8 -e 8"
    assert run(f"mpirun.mpich {rank.format(0)} : {rank.format('copy')}").returncode == 0
    result = run(f"mpirun.mpich {rank.format(0)} : {rank.format(1)}")
    assert (result.returncode != 0, "RANKFOLD_TUNING_FILE" in result.stderr) == (True, True)


VALID_CHOICE = CHOICE | {"algorithm": "sliced"}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (make_tuning_file(VALID_CHOICE, version=2), "version 2"),
        (make_tuning_file(VALID_CHOICE, format="rankfold-bench"), "`rankfold tune`"),
        (make_tuning_file(VALID_CHOICE | {"algorithm": "ring"}), '"ring"'),
        (make_tuning_file(VALID_CHOICE | {"collective": "sort"}), '"sort"'),
        (make_tuning_file(VALID_CHOICE | {"min_bytes": "1K"}), '"min_bytes"'),
        (make_tuning_file(VALID_CHOICE, VALID_CHOICE), "overlaps"),
        (make_tuning_file(*[VALID_CHOICE] * 10_001), "10000"),
        (make_tuning_file(VALID_CHOICE)[:-5], "JSON"),
    ],
    ids=["version", "format", "algorithm", "collective", "size", "overlap", "many", "truncated"],
)
def test_invalid_file_is_neither_loaded_nor_overwritten(run, tmp_path, text, expected_message):
    (tmp_path / "file").write_text(text)
    for command in ("RANKFOLD_TUNING_FILE=file rankfold bench -p 1 -b 8 -e 8", "rankfold tune -p 2 -o file"):
        result = run(command)
        assert (result.returncode, expected_message in result.stderr) == (1, True), result.stderr
    assert (tmp_path / "file").read_text() == text


@pytest.mark.parametrize(
    ("ranks", "expected_message"), [(1, "there is only 1 rank"), (2, "gave wrong results")]
)
def test_failed_run_writes_no_file(run, fault_injector, tmp_path, ranks, expected_message):
    result = run(f"{fault_injector} rankfold tune all_reduce -p {ranks} {QUICK}", FAULT_WRONG="0")
    assert (result.returncode, expected_message in result.stderr, list(tmp_path.iterdir())) == (1, True, [])
