"""Downloading the files of a model that an engine needs, into Hugging Face's own cache."""

import os
import re
from pathlib import Path
from typing import Any, Literal

import msgspec

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.progress import note
from jc_pipeline.models.checkpoints import content_version
from jc_pipeline.models.local.hub import MODEL_FILES, TOKENIZER_FILE, hub
from jc_pipeline.models.naming import short_name
from jc_pipeline.models.serving.catalogue import entry_for

Format = Literal["gguf", "safetensors", "onnx"]

# Nearest to the full weights first, since probabilities suffer from rounding before answers do.
_QUANTISATIONS = ("q8_0", "q6_k", "q5_k_m", "q4_k_m")
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_BESIDE_SAFETENSORS = (".safetensors", ".json", ".txt", ".model", ".jinja", ".tiktoken")


class Weights(msgspec.Struct):
    name: str
    source: str
    format: Format
    path: str  # a GGUF file, or a folder
    version: str
    bytes: int
    projector: str | None = None  # what lets llama.cpp read images


def home() -> Path:
    """What was pulled and what is being served belong to the user, not to a study."""
    return Path(os.environ.get("JCP_HOME") or Path.home() / ".cache" / "jc-pipeline")


def pulled() -> list[Weights]:
    records = (msgspec.json.decode(file.read_bytes(), type=Weights) for file in sorted(home().glob("pulled/*.json")))
    return [weights for weights in records if Path(weights.path).exists()]


def on_disk(model: str) -> Weights | None:
    """A GGUF file or a folder of weights that the user names by its path."""
    path = Path(model).expanduser().absolute()
    if not path.exists():
        if model.endswith(".gguf") or model.startswith((".", "~")) or Path(model).is_absolute():
            raise InputError(f"{path} does not exist. Correct the path.")
        return None
    folder, names = (
        (path, sorted(file.name for file in path.iterdir())) if path.is_dir() else (path.parent, [path.name])
    )
    kind, files = _chosen(model, names, ("safetensors", "gguf"), None)
    return _weights(short_name(path.resolve().name), model, kind, folder, files, content_version(path))


def pull(model: str, formats: tuple[Format, ...], revision: str | None = None, file: str | None = None) -> Weights:
    """Download the first of `formats` that the model has. A download that was cut short resumes."""
    entry = entry_for(model)
    wants_gguf = formats[0] == "gguf" or file is not None
    repository = (
        entry.gguf_repository if wants_gguf and entry.gguf_repository and "/" not in model else entry.repository
    )
    info = _from_hub(repository, "model_info", revision=revision, timeout=20)
    kind, files = _chosen(repository, sorted(item.rfilename for item in info.siblings), formats, file)
    note(f"Pulling {repository} at {info.sha[:12]}: {files[0] if kind == 'gguf' else kind}.")
    folder = _from_hub(repository, "snapshot_download", revision=revision, allow_patterns=files)
    weights = _weights(short_name(model), repository, kind, Path(folder), files, Path(folder).name[:12])
    write_atomically(home() / "pulled" / f"{weights.name}.{kind}.json", msgspec.json.encode(weights))
    return weights


def _from_hub(repository: str, function: str, **arguments: Any) -> Any:
    try:
        return getattr(hub(), function)(repository, **arguments)
    except Exception as error:  # the client and its transport each have their own kinds
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, ValueError):
            raise InputError(
                f"Hugging Face does not give out {repository}. Check its name and revision, or see `jcp models list`. "
                "For a gated model, accept its licence and set HF_TOKEN."
            ) from None
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        raise JcpError(f"{repository} could not be downloaded ({cause}). Run the command again to resume.") from None


def _chosen(source: str, names: list[str], formats: tuple[Format, ...], file: str | None) -> tuple[Format, list[str]]:
    projectors = [name for name in names if name.endswith(".gguf") and "mmproj" in name.lower()]
    ggufs = [name for name in names if name.endswith(".gguf") and name not in projectors]
    if file is not None:
        formats, ggufs = ("gguf",), [name for name in ggufs if file.lower() in name.lower()]
    for kind in formats:
        if kind == "gguf" and ggufs:
            best = next((name for wanted in _QUANTISATIONS for name in ggufs if wanted in name.lower()), ggufs[0])
            return kind, [name for name in names if _SHARD.sub("", name) == _SHARD.sub("", best)] + projectors[:1]
        top = [name for name in names if "/" not in name and name.endswith(_BESIDE_SAFETENSORS)]
        if kind == "safetensors" and any(name.endswith(".safetensors") for name in top):
            return kind, top
        if kind == "onnx" and (models := [name for name in MODEL_FILES if name in names]):
            return kind, [models[0], *(name for name in (TOKENIZER_FILE, "config.json") if name in names)]
    wanted = f"GGUF file with {file} in its name" if file else f"{' or '.join(formats)} weights"
    advice = (
        "Nothing was downloaded. llama.cpp needs GGUF: name a repository that has it, or use vLLM on an NVIDIA GPU. "
        "To convert it yourself, pull it with --engine vllm, and get convert_hf_to_gguf.py from llama.cpp's source."
        if formats[0] == "gguf" and not file
        else "Check the name."
    )
    raise InputError(f"{source} has no {wanted}. {advice}")


def _weights(name: str, source: str, kind: Format, folder: Path, files: list[str], version: str) -> Weights:
    size = sum((folder / file).stat().st_size for file in files)
    projector = next((str(folder / file) for file in files if "mmproj" in file.lower()), None)
    return Weights(name, source, kind, str(folder / files[0] if kind == "gguf" else folder), version, size, projector)
