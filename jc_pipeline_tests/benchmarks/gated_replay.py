"""What a gate proves for real models' answers that come with no probabilities. It takes about a minute:

python -m jc_pipeline_tests.benchmarks.gated_replay "$JCP_SAMPLES" embeddings.npz

The main model is gpt4. Each draw is a new study of so many of the messages, with a split of its own, judged once.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS
from jc_pipeline.trials.answer_store import record_checkpoints, store_answers
from jc_pipeline.trials.students.gates import fit_gates
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.benchmarks.labelled_studies import embedding_once, study_of

DRAWS = {1000: 20, 3080: 5}
LINE_UPS = (("gpt35",), ("gpt35", "gpt4_other_prompt"))


def score(recorded, models, draw, messages):
    """The proven coverage, the share of routed cases that differ, and the chain."""
    rows = recorded[np.random.default_rng(draw).permutation(len(recorded))[:messages]]
    rows = rows.with_columns(case_id=pl.format("{} {}", pl.lit(draw), "index"), choice_id=pl.lit("intent"))
    settings = "candidates:\n" + "".join(f"  {name}: {{api: python, path: replayed.py}}\n" for name in models)
    options = sorted(set(recorded["truth"]))
    with study_of(rows["case_id"], rows["text"], rows["gpt4"].fill_null("none"), options, settings) as (study, _):
        for name in models:
            record_checkpoints(study, name, {"intent": "recorded"})
            store_answers(study, rows.with_columns(answer=name, model=pl.lit(name), model_version=pl.lit("recorded")))
        fit_gates(study)
        compute_verdicts(study)
        found = study.tables.read(RECOMMENDATIONS).row(0, named=True)
        return found["coverage"] or 0.0, found["disagreement"], " > ".join(found["chain"] or ())


def main(samples, embeddings, line_ups=LINE_UPS):
    recorded = pl.read_csv(Path(samples, "labelled", "banking77_model_answers.csv")).with_row_index()
    print("| Candidates | Messages | Proven, mean | Least | Most | Differ | Chains |\n" + "|---" * 7 + "|")
    with embedding_once(embeddings):
        for models in line_ups:
            for messages, draws in DRAWS.items():
                scores = [score(recorded, models, draw, messages) for draw in range(draws)]
                runs = pl.DataFrame(scores, ["proven", "differ", "chain"], orient="row")
                shares = (runs["proven"].mean(), runs["proven"].min(), runs["proven"].max(), runs["differ"].mean())
                chains = "; ".join(
                    f"{chain} ({count})" for chain, count in runs["chain"].value_counts(sort=True).rows()
                )
                cells = [", ".join(models), f"{messages:,}", *(f"{share:.1%}" for share in shares), chains]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
