"""How much the student routes beside Jevstiller, under Jevstiller's promise. It takes about ten minutes:

python -m jc_pipeline_tests.benchmarks.versus_jevstiller "$JCP_SAMPLES"

Jevstiller's side is read from data/benchmarks/jevstiller.csv, which jevstiller_peer.py writes.
Each size is a new study of the stream's first messages, judged once.
"""

import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from jc_pipeline import certify
from jc_pipeline.core.questions import Question
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.student.encoder import install_encoder
from jc_pipeline.student.training import Example, train
from jc_pipeline.trials.students.splits import draw_of, share_to_test
from jc_pipeline_tests.benchmarks.labelled_streams import (
    BUDGET,
    DATASETS,
    SIZES,
    SPLITS,
    held_out_and_stream,
    labelled_rows,
)

RECORDED = Path(__file__).parents[2] / "data" / "benchmarks" / "jevstiller.csv"


def encoded_once(folder):
    encoder = install_encoder(ModelSettings(api="student").encoder, folder, folder)
    encoder.embed = cache(encoder.embed)
    return encoder


def score(texts, labels, encoder, split, messages):
    """The shares of held-out rows that are routed, and that are routed and differ from their label."""
    held_out, stream = held_out_and_stream(len(texts), split)
    question = Question("choice", "Route the user's message.", tuple(sorted(set(labels))))
    draws = {row: draw_of(f"{split} {row}") for row in stream[:messages]}
    share = share_to_test(messages, messages)
    fitting = sorted((row for row in draws if draws[row] >= share), key=draws.get)
    training = train(question, [Example(str(row), texts[row], labels[row]) for row in fitting], lambda: encoder, "")

    def judged(rows):
        answers = [training.student.answer(texts[row], question) for row in rows]
        confidence = np.array([np.nan if answer.held_back else answer.confidence for answer in answers])
        return confidence, np.array([answer.answer != labels[row] for answer, row in zip(answers, rows, strict=True)])

    tested = judged([row for row in draws if draws[row] < share])
    verdict = certify(*tested, BUDGET, budget_of="all", pilot=(training.confidence, training.disagreed))
    if verdict.verdict != "swap":
        return 0.0, 0.0
    confidence, disagreed = judged(held_out)
    routed = confidence >= verdict.threshold
    return routed.mean(), (routed & disagreed).mean()


def main(samples):
    ours = []
    with tempfile.TemporaryDirectory() as folder:
        encoder = encoded_once(Path(folder))
        for dataset in DATASETS:
            texts, labels = labelled_rows(samples, dataset)
            for split in range(SPLITS):
                for messages in SIZES:
                    ours.append((dataset, "student", split, messages, *score(texts, labels, encoder, split, messages)))
                    print(*ours[-1], file=sys.stderr, flush=True)
    theirs = pl.read_csv(RECORDED)
    results = pl.concat([pl.DataFrame(ours, theirs.schema, orient="row"), theirs])

    print("Mean % routed / % routed and different.\n")
    print(f"| Data, method | {' | '.join(f'{size:,}' for size in SIZES)} | Over budget |")
    print("|---" * (len(SIZES) + 2) + "|")
    in_order = results.sort("dataset", maintain_order=True)
    for (dataset, method), runs in in_order.group_by("dataset", "method", maintain_order=True):
        means = runs.group_by("messages").agg(pl.col("routed", "routed_and_different").mean() * 100).sort("messages")
        cells = " | ".join(f"{routed:.1f} / {different:.2f}" for _, routed, different in means.rows())
        print(f"| {dataset}, {method} | {cells} | {(runs['routed_and_different'] > BUDGET).sum()} of {runs.height} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
