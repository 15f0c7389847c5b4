"""Turns the samples of the comparison benchmark into ratios, and prints and stores them."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from math import sqrt
from pathlib import Path
from statistics import geometric_mean, median

from cells import Cell

# Microseconds by implementation: "rankfold", "baseline", and the lower bounds "flag", "copy" and "socket".
Samples = dict[str, list[float]]
# For each cell, the samples by baseline name.
Results = dict[Cell, dict[str, Samples]]


@dataclass(frozen=True)
class Score:
    cell: Cell
    rankfold_microseconds: float
    baseline_microseconds: float
    ratio: float  # Above 1, Rankfold is faster than the baseline.
    lower_bound_microseconds: float | None = None
    baseline_name: str = ""


def get_paired_ratio(samples: Samples, numerator: str, denominator: str) -> float:
    """Divides samples that are adjacent in time, because they ran with the same placement of cores."""
    return median(a / b for a, b in zip(samples[numerator], samples[denominator], strict=True))


def score_against_fastest(cell: Cell, samples_by_baseline: dict[str, Samples]) -> Score:
    ratio, name = min(
        (get_paired_ratio(samples, "baseline", "rankfold"), name)
        for name, samples in samples_by_baseline.items()
    )
    samples = samples_by_baseline[name]
    lower_bound = max(median(samples[kind]) for kind in ("flag", "copy", "socket") if kind in samples)
    return Score(cell, median(samples["rankfold"]), median(samples["baseline"]), ratio, lower_bound, name)


def score_against_build(cell: Cell, forward: Samples, swapped: Samples) -> Score:
    """Combines two runs. In `swapped`, the two builds have exchanged the names "rankfold" and "baseline"."""
    return Score(
        cell,
        sqrt(median(forward["rankfold"]) * median(swapped["baseline"])),
        sqrt(median(forward["baseline"]) * median(swapped["rankfold"])),
        sqrt(
            get_paired_ratio(forward, "baseline", "rankfold")
            * get_paired_ratio(swapped, "rankfold", "baseline")
        ),
    )


def format_means(scores: list[Score], field: str) -> str:
    groups: dict[object, list[float]] = defaultdict(list)
    for score in scores:
        groups[getattr(score.cell, field)].append(score.ratio)
    return f"by {field}: " + ", ".join(f"{key} {geometric_mean(group):.2f}" for key, group in groups.items())


def format_summary(name: str, scores: list[Score]) -> str:
    ratios = [score.ratio for score in scores]
    return (
        f"{name}: geometric mean {geometric_mean(ratios):.2f}, worst cell {min(ratios):.2f}, "
        f"slower in {sum(ratio < 1 for ratio in ratios)} of {len(ratios)} cells"
    )


def print_scores(name: str, scores: list[Score], is_survey: bool) -> None:
    print(f"\n{name}: microseconds, and the ratio of the fastest baseline's time to Rankfold's")
    print(f"{'collective':<15}{'bytes':>11}{'rankfold':>11}{'baseline':>11}{'lower bound':>13}{'ratio':>7}")
    for score in sorted(scores, key=lambda score: score.ratio) if is_survey else scores:
        lower_bound = (
            "-" if score.lower_bound_microseconds is None else f"{score.lower_bound_microseconds:.2f}"
        )
        row = (
            f"{score.cell.collective:<15}{score.cell.bytes:>11}{score.rankfold_microseconds:>11.2f}"
            f"{score.baseline_microseconds:>11.2f}{lower_bound:>13} {score.ratio:>6.2f}  "
            f"{score.baseline_name:<11}{score.cell.format_details() if is_survey else ''}"
        )
        print(row.rstrip())
    for field in ("collective", "interface", "memory", "type", "op") if is_survey else ("collective",):
        print(format_means(scores, field))
    print(format_summary(name, scores))


def print_lower_bound_ratio(name: str, scores: list[Score]) -> None:
    ratio = geometric_mean(
        score.baseline_microseconds / score.lower_bound_microseconds
        for score in scores
        if score.lower_bound_microseconds
    )
    print(f"{name}: a library that ran at the lower bound would have a geometric mean of {ratio:.2f}")


def print_all_reduce_overhead(name: str, results: Results) -> None:
    for cell, samples_by_baseline in results.items():
        runs = list(samples_by_baseline.values())
        if "socket" in runs[0]:
            fraction = median(get_paired_ratio(samples, "socket", "rankfold") for samples in runs)
            print(f"{name}: all-reduce of {cell.bytes} B runs at {fraction:.0%} of a bare socket loop")
        elif (cell.collective, cell.bytes) == ("all_reduce", 8):
            overhead = median(
                a - b for samples in runs for a, b in zip(samples["rankfold"], samples["flag"], strict=True)
            )
            print(f"{name}: an 8 B all-reduce takes {overhead * 1000:.0f} ns more than a bare flag exchange")


def save_scores(path: Path, scores: list[Score]) -> None:
    rows = [
        {
            "cell": asdict(score.cell),
            "rankfold": score.rankfold_microseconds,
            "peer": score.baseline_microseconds,
            "floor": score.lower_bound_microseconds,
            "ratio": score.ratio,
            "fastest_peer": score.baseline_name,
        }
        for score in scores
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": "rankfold-race", "version": 1, "scores": rows}))
