"""Running a text model in ONNX form, one input at a time."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.models.failures import ModelUnavailable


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
