"""Hugging Face, asked as little as possible and never sent telemetry."""

import os
from pathlib import Path
from types import ModuleType

from jc_pipeline.models.student.onnx import ModelUnavailable

_PATIENCE_S = 5


def hub() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    return huggingface_hub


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
