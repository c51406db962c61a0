"""The streams that the student and its peers all learn from. It imports nothing of any of them."""

import csv
from pathlib import Path

import numpy as np

DATASETS = ("banking77", "clinc150")
SIZES = (500, 1000, 1200, 2000, 3000, 5000, 10_000)
SPLITS = 5
HELD_OUT = 2000
BUDGET = 0.02  # of all requests
TRACER_SPLITS = {1000: 10, 2000: 3, 5000: 3}  # by size. The smallest varies most from split to split
TRACER_BUDGET = 0.05  # of routed requests


def labelled_rows(samples, dataset):
    with (Path(samples) / "labelled" / f"{dataset}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], [row["label"] for row in rows]


def held_out_and_stream(rows, split):
    order = np.random.default_rng(split).permutation(rows)
    return order[:HELD_OUT], order[HELD_OUT:]


def stored_embeddings(file):
    """By text."""
    if not Path(file).exists():
        return {}
    with np.load(file) as stored:
        return dict(zip(stored["texts"].tolist(), stored["vectors"], strict=True))
