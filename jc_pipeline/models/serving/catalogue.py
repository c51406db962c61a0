"""Short names for a few models that are worth a first try. Any Hugging Face name works as well."""

from typing import NamedTuple

from jc_pipeline.core.progress import note

_OWN_PROMPT = (
    "Trained on one exact prompt, which is in jevcontrol/core/menu.py at https://github.com/abhishek085/JevControl. "
    "Copy it into the candidate's `system_prompt` and `prompt`."
)


class Entry(NamedTuple):
    repository: str
    about: str
    gguf_repository: str | None = None  # where llama.cpp's copy is, if not in the repository itself
    advice: str | None = None
    needs_server: bool = True


CATALOGUE = {
    "jev-control-core": Entry(
        "abhishek085/jev-control-core", "0.75B, trained on agents' decisions", advice=_OWN_PROMPT
    ),
    "spark-s1": Entry("abhishek085/spark-s1-4b-v6", "4B decision model", advice=_OWN_PROMPT),
    "qwen3-4b": Entry("Qwen/Qwen3-4B", "4B general model", "Qwen/Qwen3-4B-GGUF"),
    "qwen3-0.6b": Entry("Qwen/Qwen3-0.6B", "0.6B general model, quick on a CPU", "Qwen/Qwen3-0.6B-GGUF"),
    "minilm": Entry(
        "Xenova/all-MiniLM-L6-v2", "23 MB sentence encoder for api: local; needs no server", needs_server=False
    ),
}


def warn_of_generic_prompt(name: str, model: str | None) -> None:
    """For a model that is about to be asked with the built-in menu. Servers add a path or a version to its name."""
    if any(entry.advice and short in (model or "").lower() for short, entry in CATALOGUE.items()):
        note(f"{name} will be asked with the built-in prompt, on which it may do far worse. {_OWN_PROMPT}")


def entry_for(model: str) -> Entry:
    known = (entry for name, entry in CATALOGUE.items() if model in (name, entry.repository))
    return next(known, Entry(model, ""))
