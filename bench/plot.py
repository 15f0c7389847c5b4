#!/usr/bin/python3
"""Plot the scores that `race.py --save` wrote. It needs Debian's python3-matplotlib."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot

TITLES = {
    "heap": "2 ranks, shared heap",
    "malloc": "2 ranks, malloc",
    "crowded": "8 ranks on 2 cores",
    "tcp": "2 ranks, loopback TCP",
}
SURVEY_RANK_COUNTS = (2, 3, 5, 8, 16)


def load_scores(path: Path) -> list[Any]:
    return list(json.loads(path.read_text())["scores"])


def format_axes(axes: Any, title: str) -> None:
    axes.set(title=title, xscale="log", yscale="log", xlabel="bytes")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yticks([0.25, 0.5, 1, 2, 4, 8], ["0.25", "0.5", "1", "2", "4", "8"])
    axes.minorticks_off()
    axes.grid(alpha=0.3)


def get_points(scores: list[Any]) -> tuple[list[int], list[float]]:
    return [score["cell"]["bytes"] for score in scores], [score["ratio"] for score in scores]


def plot_scenarios(directory: Path, path: Path) -> None:
    figure, panels = pyplot.subplots(1, len(TITLES), figsize=(13, 3.6), sharey=True, layout="constrained")
    for axes, (scenario, title) in zip(panels, TITLES.items(), strict=True):
        scores = load_scores(directory / f"{scenario}.json")
        for collective in dict.fromkeys(score["cell"]["collective"] for score in scores):
            axes.plot(
                *get_points([score for score in scores if score["cell"]["collective"] == collective]),
                ".-",
                label=collective,
            )
        format_axes(axes, title)
    panels[0].set(ylabel="speedup over the fastest baseline", ylim=(0.5, 8))
    panels[-1].legend()
    figure.savefig(path, dpi=80)


def plot_survey(directory: Path, path: Path) -> None:
    figure, panels = pyplot.subplots(
        1, len(SURVEY_RANK_COUNTS), figsize=(13, 3.6), sharey=True, layout="constrained"
    )
    for axes, ranks in zip(panels, SURVEY_RANK_COUNTS, strict=True):
        scores = [
            score for score in load_scores(directory / f"survey{ranks}.json") if score["cell"]["bytes"] > 0
        ]
        for memory in ("heap", "malloc"):
            axes.plot(
                *get_points([score for score in scores if score["cell"]["memory"] == memory]),
                ".",
                label=memory,
            )
        format_axes(axes, f"{ranks} ranks")
    panels[0].set(ylabel="speedup over the fastest baseline")
    panels[0].legend()
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", type=Path, help="the directory given to --save")
    parser.add_argument("output", type=Path, help="the directory for race.png and survey.png")
    arguments = parser.parse_args()
    plot_scenarios(arguments.scores, arguments.output / "race.png")
    plot_survey(arguments.scores, arguments.output / "survey.png")


if __name__ == "__main__":
    main()
