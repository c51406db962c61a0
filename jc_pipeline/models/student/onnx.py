"""Text models in ONNX form: finding their files and running them, one input at a time."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.errors import JcpError
from jc_pipeline.progress import note

# Smallest first: int8 is within half a point of the full weights, at half the time.
MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
TOKENIZER_FILE = "tokenizer.json"
_HUB_PATIENCE_S = 5


class ModelUnavailable(JcpError):
    """A model's files are not here and cannot be downloaded."""


def model_file(source: str, root: Path, *names: str, revision: str | None = None) -> Path:
    """The first of `names` that a model has. `source` is a folder, relative to `root`, or a Hugging Face name."""
    folder = root / Path(source).expanduser()
    if not folder.is_dir():
        return _from_hub(source, names, revision)
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise ModelUnavailable(f"{folder} has no {' or '.join(names)}.")


def _from_hub(repository: str, names: tuple[str, ...], revision: str | None) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        for name in names:
            if isinstance(cached := hub.try_to_load_from_cache(repository, name, revision=revision), str):
                return Path(cached)
        for name in names:
            try:
                # A download retries for minutes, so one quick request first tells whether it can work.
                hub.get_hf_file_metadata(hub.hf_hub_url(repository, name, revision=revision), timeout=_HUB_PATIENCE_S)
            except RemoteEntryNotFoundError:
                continue
            note(f"Downloading {name} of {repository} from Hugging Face.")
            return Path(hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's client, its transport and the disk each have their own kinds
        raise ModelUnavailable(
            f"{repository} is not a folder and could not be downloaded from Hugging Face ({type(error).__name__})."
        ) from None
    raise ModelUnavailable(f"{repository} has no {' or '.join(names)} on Hugging Face.")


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
