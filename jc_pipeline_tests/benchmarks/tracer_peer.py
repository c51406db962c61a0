"""TRACER on the labelled streams, as CSV on stdout. It takes some minutes, in an environment of its own:

uv run --no-project --with tracer-llm==0.3.3 \
    python -m jc_pipeline_tests.benchmarks.tracer_peer "$JCP_SAMPLES" embeddings.npz > data/benchmarks/tracer.csv

versus_tracer.py writes the embeddings, so both sides have the same.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from tracer.api import fit, load_router
from tracer.config import FitConfig
from tracer.fit import pipeline

from jc_pipeline_tests.benchmarks.labelled_streams import (
    DATASETS,
    TRACER_BUDGET,
    TRACER_SPLITS,
    held_out_and_stream,
    labelled_rows,
    stored_embeddings,
)

TREES = ("dt", "rf", "et", "gbt")  # they take many times as long as the rest on this many options


def search_once():
    """Each of its three pipelines begins with the same seeded search for a classifier."""
    search, found = pipeline.search_best_surrogate, {}

    def remembered(*arrays, **options):
        key = hash(b"".join(array.tobytes() for array in arrays))
        if key not in found:
            found[key] = search(*arrays, **options)
        return found[key]

    pipeline.search_best_surrogate = remembered


def score(texts, labels, vectors, split, messages):
    held_out, stream = held_out_and_stream(len(texts), split)
    target = 1 - TRACER_BUDGET
    config = FitConfig(target, (target,), verbose=False, skip_candidates=TREES)
    with tempfile.TemporaryDirectory() as folder:
        log, seen = Path(folder, "log.jsonl"), stream[:messages]
        log.write_text("".join(json.dumps({"input": texts[row], "teacher": labels[row]}) + "\n" for row in seen))
        fitted = fit(log, Path(folder, "fit"), np.array([vectors[texts[row]] for row in seen]), config)
        if fitted.manifest.selected_method is None:
            return 0.0, 0.0
        router = load_router(Path(folder, "fit"))
        answers = router.predict_batch(np.array([vectors[texts[row]] for row in held_out]))["labels"]
    routed = np.array([answer is not None for answer in answers])
    return routed.mean(), (routed & (np.array(answers) != np.array(labels)[held_out])).mean()


def main(samples, embeddings):
    warnings.simplefilter("ignore")
    search_once()
    vectors = stored_embeddings(embeddings)
    print("dataset,method,split,messages,routed,routed_and_different")
    for split in range(max(TRACER_SPLITS.values())):
        for dataset in DATASETS:
            for messages in (size for size, splits in TRACER_SPLITS.items() if split < splits):
                routed, different = score(*labelled_rows(samples, dataset), vectors, split, messages)
                print(f"{dataset},TRACER,{split},{messages},{routed:.4f},{different:.4f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
