"""Running a text model in ONNX form, one input at a time."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.models.failures import ModelUnavailable


def _tokenizer_in(file: Path, max_tokens: int | None) -> Any:
    """A function that encodes one text, or a pair."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(file))
    if hasattr(tokenizer, "compile"):
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_tokens) if max_tokens else None
        compiled = tokenizer.compile()
        return lambda *texts: compiled.encode(texts if len(texts) > 1 else texts[0])
    tokenizer.no_padding()  # before 1.0, which some agent frameworks require
    tokenizer.enable_truncation(max_tokens) if max_tokens else tokenizer.no_truncation()
    return tokenizer.encode


class OnnxText:
    """A tokenizer and its model. Inputs are never batched: int8 results would depend on the rest of the batch."""

    def __init__(self, model: Path, tokenizer: Path, max_tokens: int) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
            self._encode = _tokenizer_in(tokenizer, max_tokens)
        except Exception as error:  # neither library has a base class for its errors
            raise ModelUnavailable(
                f"{model} or its tokenizer cannot be loaded ({type(error).__name__}). Download or export it again."
            ) from None
        self._uncut = cache(lambda: _tokenizer_in(tokenizer, None))
        self._inputs = [port.name for port in self._session.get_inputs()]

    def token_ids(self, *texts: str) -> list[int]:
        """All of them, where `run` would cut."""
        ids: list[int] = self._uncut()(*texts).ids
        return ids

    def run(self, *texts: str) -> NDArray[np.float32]:
        """The model's first output for one text, or for one pair of texts."""
        tokens = self._encode(*texts)
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        feed = {name: np.array([given[name]], dtype=np.int64) for name in self._inputs}
        output: NDArray[np.float32] = self._session.run(None, feed)[0][0]
        return output
