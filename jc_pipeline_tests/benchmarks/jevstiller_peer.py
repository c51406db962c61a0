"""Jevstiller on the labelled streams, as CSV on stdout. It takes about half an hour, in an environment of its own:

uv run --no-project --with jevstiller==0.5.3 --with "tokenizers<1" \
    python -m jc_pipeline_tests.benchmarks.jevstiller_peer "$JCP_SAMPLES" > data/benchmarks/jevstiller.csv
"""

import sys
import tempfile

import numpy as np
from jevstiller import Config, Jevstiller, Task, TeacherOutput
from jevstiller.encoders import load_encoder

from jc_pipeline_tests.benchmarks.labelled_streams import (
    BUDGET,
    DATASETS,
    SIZES,
    SPLITS,
    held_out_and_stream,
    labelled_rows,
)

BATCH = 50
SETTINGS = {
    "defaults": {"training": "inline"},
    # Every wait and margin is off, every message is labelled, and a fresh fit is promoted untried at each size.
    "least cautious": {
        "training": "manual",
        "mode": "teacher_only",
        "min_train_samples": 1,
        "min_calib_samples": 1,
        "min_samples_per_class": 0,
        "calib_fraction": 0.3,
        "fit_headroom": 0.0,
        "ood_quantile": 1.0,
    },
}


class EncodedOnce:
    def __init__(self, encoder, texts):
        self.id, self.dim = encoder.id, encoder.dim
        by_length = sorted(set(texts), key=len)
        self._vectors = dict(zip(by_length, encoder.encode(by_length), strict=True))

    def encode(self, texts):
        return np.array([self._vectors[text] for text in texts])


class LabelsAsTeacher:
    name = "labels"

    def __init__(self, texts, labels):
        self._label_of = dict(zip(texts, labels, strict=True))

    def classify(self, texts, task):
        return [TeacherOutput(self._label_of[text], {self._label_of[text]: 1.0}, 1.0) for text in texts]


def scores(texts, labels, encoder, split, settings):
    held_out, stream = held_out_and_stream(len(texts), split)
    task = Task("router", "Route the user's message.", sorted(set(labels)), target_agreement=1 - BUDGET)
    with tempfile.TemporaryDirectory() as folder:
        config = Config(train_threads=1, **settings)
        peer = Jevstiller(task, LabelsAsTeacher(texts, labels), folder, encoder=encoder, config=config)
        for seen in range(BATCH, SIZES[-1] + 1, BATCH):
            peer.classify_batch([texts[row] for row in stream[seen - BATCH : seen]])
            if seen in SIZES:
                version = peer.train_now().version if config.training == "manual" else None
                score = peer.evaluate([texts[row] for row in held_out], [labels[row] for row in held_out], version)
                yield seen, score.get("coverage", 0.0), score.get("system_disagreement", 0.0)
        peer.close()


def main(samples):
    encoder = load_encoder("onnx:Xenova/all-MiniLM-L6-v2")
    rows = {dataset: labelled_rows(samples, dataset) for dataset in DATASETS}
    encoded = EncodedOnce(encoder, [text for texts, _ in rows.values() for text in texts])
    print("dataset,method,split,messages,routed,routed_and_different")
    for method, settings in SETTINGS.items():
        for split in range(SPLITS):
            for dataset, (texts, labels) in rows.items():
                for seen, routed, different in scores(texts, labels, encoded, split, settings):
                    print(f"{dataset},{method},{split},{seen},{routed:.4f},{different:.4f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
