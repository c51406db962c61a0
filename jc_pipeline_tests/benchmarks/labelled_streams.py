"""The streams that the student and Jevstiller both learn from. It imports nothing of either."""

import csv
from pathlib import Path

import numpy as np

DATASETS = ("banking77", "clinc150")
SIZES = (500, 1000, 1200, 2000, 3000, 5000, 10_000)
SPLITS = 5
HELD_OUT = 2000
BUDGET = 0.02  # of all requests


def labelled_rows(samples, dataset):
    with (Path(samples) / "labelled" / f"{dataset}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], [row["label"] for row in rows]


def held_out_and_stream(rows, split):
    order = np.random.default_rng(split).permutation(rows)
    return order[:HELD_OUT], order[HELD_OUT:]
