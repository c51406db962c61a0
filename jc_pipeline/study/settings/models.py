"""How a model is reached and what it costs."""

from typing import Literal

from jc_pipeline.study.settings.section import Section


class ModelSettings(Section):
    api: Literal["student", "chat", "systemone", "decisions", "python", "local"]
    """How it is asked."""
    url: str | None = None
    """The endpoint's base URL."""
    model: str | None = None
    """The name that the endpoint or Hugging Face knows it by."""
    path: str | None = None
    """A file or folder, relative to the study: Python code, an ONNX model or a fitted student."""
    key_env: str | None = None
    """The environment variable that holds the key."""
    price_in: float | None = None
    """USD per million input tokens."""
    price_out: float | None = None
    """USD per million output tokens."""
    encoder: str = "Xenova/all-MiniLM-L6-v2"
    """The student's sentence encoder: a Hugging Face name, a folder, or none."""
    whole_call: bool = False
    """Give a chat model the original request, tools included, in place of a menu."""
