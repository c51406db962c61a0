"""A scan model for `api: python`: MiniLM, untrained, on whether an entry's label fits its text.

The guidance lists the labels. The score is the share of probability on those that fit the text better than the entry's.
"""

from functools import cache
from pathlib import Path

import numpy as np

from jc_pipeline.models.local.hub import MODEL_FILES, TOKENIZER_FILE, model_file
from jc_pipeline.models.local.onnx import OnnxText

NAME = "Xenova/all-MiniLM-L6-v2"
COSINE_SCALE = 20

encoder = OnnxText(model_file(NAME, Path(), *MODEL_FILES), model_file(NAME, Path(), TOKENIZER_FILE), 256)


@cache
def embedded(text):
    vector = encoder.run(text).mean(axis=0)
    return vector / np.linalg.norm(vector)


def evaluate(request):
    entry, labels = request["state"]["entry"], request["state"]["guidance"].split()
    fits = np.exp([COSINE_SCALE * embedded(label.replace("_", " ")) @ embedded(entry["text"]) for label in labels])
    score = float(fits[fits > fits[labels.index(entry["label"])]].sum() / fits.sum())
    answer = {"type": "choice", "probabilities": {"NORMAL": max(0.0, 1 - score), "ANOMALY": min(1.0, score)}}
    return {"model": NAME, "answers": dict.fromkeys(request["questions"], answer)}
