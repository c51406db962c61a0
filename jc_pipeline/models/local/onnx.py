"""Text models in ONNX form: finding their files and running them, one input at a time."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.models.failures import ModelUnavailable
from jc_pipeline.models.local.hub import hub_file

# Smallest first: int8 is within half a point of the full weights, at half the time.
MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
TOKENIZER_FILE = "tokenizer.json"


def model_file(source: str, root: Path, *names: str, revision: str | None = None) -> Path:
    """The first of `names` that a model has. `source` is a folder, relative to `root`, or a Hugging Face name."""
    folder = root / Path(source).expanduser()
    if not folder.is_dir():
        return hub_file(source, names, revision)
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise ModelUnavailable(f"{folder} has no {' or '.join(names)}.")


class OnnxText:
    """A tokenizer and its model. Inputs are never batched: int8 results would depend on the rest of the batch."""

    def __init__(self, model: Path, tokenizer: Path, max_tokens: int) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
            definition = Tokenizer.from_file(str(tokenizer))
        except Exception as error:  # neither library has a base class for its errors
            raise ModelUnavailable(
                f"{model} or its tokenizer cannot be loaded ({type(error).__name__}). Download or export it again."
            ) from None
        definition.padding = None
        definition.truncation = Truncation(max_tokens)
        self._tokenizer = definition.compile()
        self._inputs = [port.name for port in self._session.get_inputs()]

    def token_ids(self, *texts: str) -> list[int]:
        """All of them, where `run` would cut."""
        ids: list[int] = self._tokenizer.encode(texts if len(texts) > 1 else texts[0], truncation=None).ids
        return ids

    def run(self, *texts: str) -> NDArray[np.float32]:
        """The model's first output for one text, or for one pair of texts."""
        tokens = self._tokenizer.encode(texts if len(texts) > 1 else texts[0])
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        feed = {name: np.array([given[name]], dtype=np.int64) for name in self._inputs}
        output: NDArray[np.float32] = self._session.run(None, feed)[0][0]
        return output
