"""The sentence encoder. A copy sits beside the students that use it, so they answer with no download."""

from functools import cache
from pathlib import Path

import numpy as np
import xxhash

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.models.failures import ModelUnavailable
from jc_pipeline.models.local.hub import MODEL_FILES, TOKENIZER_FILE, model_file
from jc_pipeline.models.local.onnx import OnnxText
from jc_pipeline.student.terms import Floats

_MODEL_FILE = "model.onnx"
_MAX_TOKENS = 128


class Encoder:
    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        if not is_intact(folder):
            raise ModelUnavailable(f"{folder} is missing or is not the encoder that the student was fitted with.")
        self._model = OnnxText(folder / _MODEL_FILE, folder / TOKENIZER_FILE, _MAX_TOKENS)
        if self._model.run("a").ndim != 2:
            raise ModelUnavailable("that model is not a sentence encoder: its first output must be a vector per token.")

    def embed(self, text: str) -> Floats:
        # The tokenizer refuses half a surrogate pair.
        mean: Floats = self._model.run(text.encode(errors="replace").decode()).mean(axis=0)
        return mean / np.linalg.norm(mean)


@cache
def encoder_in(folder: Path) -> Encoder:
    """One copy in memory for all the students that share it."""
    return Encoder(folder)


def install_encoder(source: str, root: Path, students: Path) -> Encoder:
    """Copy an encoder, given as a Hugging Face name or a folder relative to `root`, in among the students."""
    model = model_file(source, root, *MODEL_FILES).read_bytes()
    tokenizer = model_file(source, root, TOKENIZER_FILE).read_bytes()
    folder = students / _folder_name(model, tokenizer)
    write_atomically(folder / _MODEL_FILE, model)
    write_atomically(folder / TOKENIZER_FILE, tokenizer)
    return encoder_in(folder)


def is_intact(folder: Path) -> bool:
    files = folder / _MODEL_FILE, folder / TOKENIZER_FILE
    return all(map(Path.is_file, files)) and _folder_name(*map(Path.read_bytes, files)) == folder.name


def _folder_name(model: bytes, tokenizer: bytes) -> str:
    return f"encoder-{xxhash.xxh3_64_hexdigest(model + tokenizer)}"
