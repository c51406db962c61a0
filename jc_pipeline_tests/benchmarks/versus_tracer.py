"""How much the student routes beside TRACER, at 5% of routed cases. It takes about two minutes:

python -m jc_pipeline_tests.benchmarks.versus_tracer "$JCP_SAMPLES" embeddings.npz

TRACER's side is read from data/benchmarks/tracer.csv, which tracer_peer.py writes from the same embeddings.
Each size is a new study of the stream's first messages, with a study's ledger and guards, judged once.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from jc_pipeline.student.encoder import encoder_in
from jc_pipeline.student.model import Student
from jc_pipeline.study.schemas.student import STUDENTS
from jc_pipeline.study.schemas.verdicts import VERDICTS
from jc_pipeline_tests.benchmarks.labelled_streams import (
    DATASETS,
    TRACER_SPLITS,
    held_out_and_stream,
    labelled_rows,
)
from jc_pipeline_tests.benchmarks.labelled_studies import embedding_once, study_of
from jc_pipeline_tests.student.tickets import judge

RECORDED = Path(__file__).parents[2] / "data" / "benchmarks" / "tracer.csv"


def score(texts, labels, split, messages):
    """The shares of held-out rows that are routed, and routed and different; and what raised the threshold."""
    held_out, stream = held_out_and_stream(len(texts), split)
    seen = [(f"{split} {row}", texts[row], labels[row]) for row in stream[:messages]]
    with study_of(*zip(*seen, strict=True), sorted(set(labels))) as (study, question):
        judge(study)
        verdict = study.tables.read(VERDICTS).row(0, named=True)
        student = Student.load(study.root / study.tables.read(STUDENTS)["path"].item())
        encoder = encoder_in(study.students / student.card.encoder)
    for row in (*stream[:messages], *held_out):  # for TRACER, which keeps the dates that the student leaves out
        encoder.embed(texts[row])
    answers = [student.answer(texts[row], question) for row in held_out]
    routed = np.array([not each.held_back and each.confidence >= (verdict["threshold"] or 0) for each in answers])
    routed &= verdict["verdict"] == "swap"
    differs = np.array([each.answer != labels[row] for each, row in zip(answers, held_out, strict=True)])
    return routed.mean(), (routed & differs).mean(), verdict["collapse"]


def main(samples, embeddings):
    ours = []
    with embedding_once(embeddings):
        for dataset in DATASETS:
            texts, labels = labelled_rows(samples, dataset)
            for messages, splits in TRACER_SPLITS.items():
                for split in range(splits):
                    ours.append((dataset, "student", split, messages, *score(texts, labels, split, messages)))
                    print(*ours[-1], file=sys.stderr, flush=True)
    theirs = pl.read_csv(RECORDED).with_columns(collapse=pl.lit(None, pl.String))
    results = pl.concat([pl.DataFrame(ours, theirs.schema, orient="row"), theirs]).sort("dataset", maintain_order=True)

    print("Mean % routed (% of those that differ).\n")
    print(f"| Data, method | {' | '.join(f'{size:,}' for size in TRACER_SPLITS)} | Raised by a guard |")
    print("|---" * (len(TRACER_SPLITS) + 2) + "|")
    for (dataset, method), runs in results.group_by("dataset", "method", maintain_order=True):
        means = runs.group_by("messages").agg(pl.col("routed", "routed_and_different").mean()).sort("messages")
        cells = " | ".join(
            f"{100 * routed:.1f} ({100 * wrong / (routed or 1):.1f})" for _, routed, wrong in means.rows()
        )
        print(f"| {dataset}, {method} | {cells} | {runs['collapse'].count()} of {runs.height} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
