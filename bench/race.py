#!/usr/bin/env python3
"""The comparison benchmark: times Rankfold against Intel MPI, Open MPI, UCC and MPICH, or another build.

It installs the MPI baselines from conda-forge on first use. docs/internals/performance.md has the method.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import scores
from baselines import BASELINES, ROOT, Environment, make_environment, make_mpiexec_command
from cells import DEFAULT_COLLECTIVES, DEFAULT_SIZES, Cell, generate_random_cells
from program import DEFAULT_PREFIX, build_program


@dataclass(frozen=True)
class Scenario:
    rank_count: int
    memory: str | None = None  # None makes it a survey, whose cells are random.
    use_tcp: bool = False
    max_cpu_count: int | None = None

    def select_cpus(self) -> list[int]:
        """Returns allowed CPUs for the ranks. No core's second hardware thread precedes another's first."""
        thread_counts: Counter[str] = Counter()
        thread_indices = {}
        for cpu in sorted(os.sched_getaffinity(0)):
            path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
            core = path.read_text() if path.exists() else str(cpu)
            thread_indices[cpu] = thread_counts[core]
            thread_counts[core] += 1
        cpus = sorted(thread_indices, key=thread_indices.__getitem__)
        return sorted(cpus[: self.max_cpu_count or self.rank_count])

    def is_oversubscribed(self) -> bool:
        return self.rank_count > len(self.select_cpus())


# The names are also the file names that --save writes and plot.py reads.
DEFAULT_SCENARIOS = {
    "heap": Scenario(2, "heap"),
    "malloc": Scenario(2, "malloc"),
    "crowded": Scenario(8, "heap", max_cpu_count=2),
    "tcp": Scenario(2, "heap", use_tcp=True),
}
SCENARIOS = DEFAULT_SCENARIOS | {f"survey{count}": Scenario(count) for count in (2, 3, 5, 8, 16)}


def select_scenarios(arguments: argparse.Namespace) -> dict[str, Scenario]:
    scenarios = {}
    for name in arguments.contests:
        if name in ("heap", "malloc"):
            for count in arguments.ranks:
                scenarios[name if count == 2 else f"{name}{count}"] = replace(
                    SCENARIOS[name], rank_count=count
                )
        else:
            scenarios[name] = SCENARIOS[name]
    return scenarios


def select_cells(scenario: Scenario, arguments: argparse.Namespace) -> list[Cell]:
    if scenario.memory is None:
        cells = generate_random_cells(arguments.cells, scenario.rank_count, arguments.seed)
        return [
            cell for cell in cells if not arguments.collectives or cell.collective in arguments.collectives
        ]
    return [
        Cell(collective, size, scenario.memory, **json.loads(arguments.vary))
        for collective in arguments.collectives or DEFAULT_COLLECTIVES
        for size in arguments.sizes
    ]


def run_program(
    command: list[str], environment: Environment, scenario: Scenario, arguments: argparse.Namespace
) -> dict[Cell, scores.Samples]:
    """Runs `command`, a program from build_program() with its launcher, on the cells of `scenario`."""
    environment = os.environ | environment | ({"RANKFOLD_TRANSPORT": "tcp"} if scenario.use_tcp else {})
    library_path = [f"{arguments.prefix}/lib", environment.get("LD_LIBRARY_PATH")]
    environment["LD_LIBRARY_PATH"] = ":".join(filter(None, library_path))
    with tempfile.NamedTemporaryFile("w") as cells_file:
        json.dump([asdict(cell) for cell in select_cells(scenario, arguments)], cells_file)
        cells_file.flush()
        flags = [
            cells_file.name,
            f"--seconds={arguments.seconds}",
            f"--ranks={scenario.rank_count}",
            f"--cpus={','.join(map(str, scenario.select_cpus()))}",
            *["--tcp"] * scenario.use_tcp,
        ]
        # The network namespace has only loopback, which keeps launchers and baselines off any real network.
        command = [f"{ROOT}/scripts/isolated.sh", *command, *flags]
        result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(f"exit status {result.returncode} from: {' '.join(command)}")
    rows = (json.loads(line) for line in result.stdout.splitlines() if line.startswith("{"))
    return {Cell(**row["cell"]): row["samples"] for row in rows}


def compare_with_mpi(name: str, scenario: Scenario, arguments: argparse.Namespace) -> list[scores.Score]:
    results: scores.Results = defaultdict(dict)
    for baseline_name in arguments.peers:
        print(f"{name}: measuring {baseline_name}", file=sys.stderr)
        baseline = BASELINES[baseline_name]
        program = build_program(baseline.abi, arguments.prefix)
        command = [
            *make_mpiexec_command(baseline, scenario.rank_count),
            str(program),
            f"--prefix={arguments.prefix}",
        ]
        environment = make_environment(baseline, scenario.is_oversubscribed(), scenario.use_tcp)
        for cell, samples in run_program(command, environment, scenario, arguments).items():
            results[cell][baseline_name] = samples
    cell_scores = [scores.score_against_fastest(cell, samples) for cell, samples in results.items()]
    scores.print_scores(name, cell_scores, scenario.memory is None)
    if not scenario.is_oversubscribed() and not scenario.use_tcp:
        scores.print_lower_bound_ratio(name, cell_scores)
    scores.print_all_reduce_overhead(name, results)
    if arguments.save:
        scores.save_scores(arguments.save / f"{name}.json", cell_scores)
    return cell_scores


def compare_with_build(name: str, scenario: Scenario, arguments: argparse.Namespace) -> list[scores.Score]:
    """Runs twice with the roles swapped, which cancels any effect of load order and allocation order."""
    print(f"{name}: measuring {arguments.against}", file=sys.stderr)
    program = str(build_program(None, arguments.prefix))
    forward, swapped = (
        run_program([program, f"--prefix={first}", f"--baseline-prefix={second}"], {}, scenario, arguments)
        for first, second in [(arguments.prefix, arguments.against), (arguments.against, arguments.prefix)]
    )
    cell_scores = [scores.score_against_build(cell, forward[cell], swapped[cell]) for cell in forward]
    scores.print_scores(name, cell_scores, scenario.memory is None)
    return cell_scores


def parse_prefix(text: str) -> Path:
    prefix = Path(text).resolve()
    if not (prefix / "lib/librankfold.so.0").exists():
        raise argparse.ArgumentTypeError(
            f"{prefix} has no lib/librankfold.so.0; build or install Rankfold first"
        )
    return prefix


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--contests", nargs="+", choices=SCENARIOS, default=list(DEFAULT_SCENARIOS), help="the scenarios")
    add("--peers", nargs="+", choices=BASELINES, default=list(BASELINES), help="the MPI baselines")
    add("--prefix", type=parse_prefix, default=str(DEFAULT_PREFIX), help="the Rankfold build or installation")
    add("--against", type=parse_prefix, metavar="PREFIX", help="another Rankfold, as the only baseline")
    add("--ranks", nargs="+", type=int, default=[2], help="rank counts of the heap and malloc scenarios")
    add("--collectives", nargs="+")
    add("--sizes", nargs="+", type=int, default=DEFAULT_SIZES, help="bytes of the larger buffer")
    add("--vary", default="{}", help="""other fields of a Cell, such as '{"read": true}'""")
    add("--cells", type=int, default=120, help="number of random cells in a survey")
    add("--seed", type=int, default=0, help="random seed of a survey")
    add("--seconds", type=float, default=0.12, help="measuring time per cell and baseline")
    add("--save", type=Path, metavar="DIRECTORY", help="store the scores there, for plot.py")
    arguments = parser.parse_args()
    if arguments.against and arguments.save:
        parser.error("--save stores only comparisons with MPI, so it cannot be combined with --against")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    compare = compare_with_build if arguments.against else compare_with_mpi
    summaries = [
        scores.format_summary(name, compare(name, scenario, arguments))
        for name, scenario in select_scenarios(arguments).items()
    ]
    if len(summaries) > 1:
        print("", *summaries, sep="\n")


if __name__ == "__main__":
    main()
