"""Each workload's first variant against Flower, several times by turns, since one turn can be far off."""

from statistics import median

from benchmarks.flower import WORKLOADS, flower_timer, veilsum_seconds
from benchmarks.running import print_head, print_row

TURNS = 4


def main(only: str) -> None:
    with flower_timer() as time_flower:
        print_head("Workload", "Ours", "Flower, seconds a round", "Veilsum", "Ratio", "In single turns")
        for workload in (workload for workload in WORKLOADS if only in workload.title):
            name, options = next(iter(workload.variants.items()))
            turns = [(median(time_flower(workload)), veilsum_seconds(workload, options)) for _ in range(TURNS)]
            theirs, ours = map(median, zip(*turns, strict=True))
            ratios = [flower_s / seconds for flower_s, seconds in turns]
            figures = (f"{figure:.2f}" for figure in (theirs, ours, theirs / ours))
            print_row(workload.title, name, *figures, f"{min(ratios):.2f} to {max(ratios):.2f}")
