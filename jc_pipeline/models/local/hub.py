"""Hugging Face, asked as little as possible and never sent telemetry."""

import os
from pathlib import Path
from types import ModuleType

from jc_pipeline.core.progress import note
from jc_pipeline.models.failures import ModelUnavailable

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


_PATIENCE_S = 5


def hub() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    return huggingface_hub


def hub_file(repository: str, names: tuple[str, ...], revision: str | None) -> Path:
    """The first of `names` that a repository has, downloaded if need be."""
    client = hub()
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        for name in names:
            if isinstance(cached := client.try_to_load_from_cache(repository, name, revision=revision), str):
                return Path(cached)
        for name in names:
            try:
                # A download retries for minutes, so one quick request first tells whether it can work.
                client.get_hf_file_metadata(client.hf_hub_url(repository, name, revision=revision), timeout=_PATIENCE_S)
            except RemoteEntryNotFoundError:
                continue
            note(f"Downloading {name} of {repository} from Hugging Face.")
            return Path(client.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's client, its transport and the disk each have their own kinds
        raise ModelUnavailable(
            f"{repository} is not a folder and could not be downloaded from Hugging Face ({type(error).__name__})."
        ) from None
    raise ModelUnavailable(f"{repository} has no {' or '.join(names)} on Hugging Face.")


def commit_of(repository: str, revision: str | None, file: str) -> str:
    """The commit that a branch or tag is at. If Hugging Face cannot be reached, the one that was last seen."""
    client = hub()
    try:
        url = client.hf_hub_url(repository, file, revision=revision)
        commit: str = client.get_hf_file_metadata(url, timeout=_PATIENCE_S).commit_hash
        if Path(str(client.try_to_load_from_cache(repository, file, revision=revision))).parent.name != commit:
            client.hf_hub_download(repository, file, revision=revision)  # this is what records the commit
    except Exception as error:  # the client, its transport and the disk each have their own kinds
        cached = "/" in repository and client.try_to_load_from_cache(repository, file, revision=revision)
        if not isinstance(cached, str):
            raise ModelUnavailable(
                f"{repository} is not a folder, and its {file} could not be had from Hugging Face "
                f"({type(error).__name__}). Check the name and the revision; for a gated model, set HF_TOKEN."
            ) from None
        return Path(cached).parent.name
    return commit
