#!/usr/bin/env python3
"""Time all-reduce between emulated hosts on rate-limited and delayed links, and check the cost model.

Run it through scripts/isolated.sh. It needs root, and Debian's mpich and vde-wirefilter.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "scripts"))

from testbed import Testbed  # noqa: E402

RANKFOLD = ROOT / "build/release/bin/rankfold"
ALGORITHMS = ["one_shot", "pairwise", "ring", "nhr", "h-d_r", "nhr_v1", "nb", "pat", "tree"]
# Each 1514-byte frame carries 1448 bytes of the stream.
PAYLOAD_FRACTION = 1448 / 1514


def run_benchmark(testbed: Testbed, ranks_per_host: int, algorithm: str, flags: str) -> Any:
    launcher = testbed.make_launcher_command("mpich", [ranks_per_host] * len(testbed.hosts))
    result = testbed.run(
        [*launcher, RANKFOLD, "bench", *flags.split(), "--json"], {"RANKFOLD_ALGO": algorithm}
    )
    if result.returncode != 0:
        sys.exit(result.stdout + result.stderr)
    return json.loads(result.stdout)


def get_median_times(run: Any) -> dict[int, float]:
    return {row["bytes"]: row["time_us"]["p50"] for row in run["results"]}


def compute_model_errors(testbed: Testbed, ranks_per_host: int, algorithm: str, run: Any) -> list[float]:
    """Returns the relative error per size. The model gets the link parameters that `run` measured."""
    errors = []
    for size, microseconds in get_median_times(run).items():
        flags = f"-b {size} --hosts {len(testbed.hosts)} -p {ranks_per_host} --json"
        flags += f" --latency {run['link']['latency_us']}us --bandwidth {run['link']['gb_per_s']}GB/s"
        rows = json.loads(testbed.run([RANKFOLD, "explain", *flags.split()]).stdout)["simulated"]
        errors += [
            abs(row["seconds"] * 1e6 / microseconds - 1) for row in rows if row["algorithm"] == algorithm
        ]
    return errors


def format_errors(errors: list[float]) -> str:
    errors = sorted(errors)
    percentile_90 = errors[len(errors) * 9 // 10]
    return f"median {median(errors):.0%}, 90th percentile {percentile_90:.0%}, worst {errors[-1]:.0%}"


def measure_shaped_links() -> None:
    with Testbed(3) as testbed:
        for megabits in (200, 1000):
            testbed.limit_rate(f"{megabits}mbit")
            min_microseconds = 2 * (2 / 3) * (16 << 20) / (megabits / 8 * PAYLOAD_FRACTION)
            run = run_benchmark(testbed, 2, "auto", "-b 16M -e 16M -w 1 -n 5")
            microseconds = get_median_times(run)[16 << 20]
            utilization = min_microseconds / microseconds
            print(f"{megabits} Mbit/s, 16 MiB: {microseconds / 1000:.1f} ms, {utilization:.1%} of the link")
        errors = []
        for algorithm in ALGORITHMS:
            errors += compute_model_errors(
                testbed, 2, algorithm, run_benchmark(testbed, 2, algorithm, "-b 1M -e 16M -f 4 -w 1 -n 3")
            )
        print(f"model error at 1000 Mbit/s, 1 to 16 MiB: {format_errors(errors)}")


def measure_delayed_links() -> None:
    flags = "-b 8 -e 2M -f 8 -w 1 -n 5"  # The emulated links carry about 200 MB/s together.
    errors = []
    for host_count in (5, 6, 8):
        with Testbed(host_count) as testbed:
            testbed.add_delay(1)
            runs = {
                algorithm: run_benchmark(testbed, 1, algorithm, flags) for algorithm in ["auto", *ALGORITHMS]
            }
            automatic = get_median_times(runs.pop("auto"))
            for size, microseconds in automatic.items():
                best, name = min((get_median_times(run)[size], algorithm) for algorithm, run in runs.items())
                print(
                    f"{host_count} hosts, {size:>7} B: automatic {microseconds / 1000:7.2f} ms, "
                    f"best forced {best / 1000:7.2f} ms ({name}), {microseconds / best - 1:+.0%}",
                    flush=True,
                )
            for algorithm, run in runs.items():
                errors += compute_model_errors(testbed, 1, algorithm, run)
    print(f"model error with delay, 8 B to 2 MiB: {format_errors(errors)}")


def main() -> None:
    parts = {"shaped": measure_shaped_links, "delayed": measure_delayed_links}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
