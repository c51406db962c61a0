"""The two programs that serve a model, and which of them suits this machine."""

import shutil
import subprocess
from pathlib import Path
from typing import Literal

from jc_pipeline.core.errors import JcpError
from jc_pipeline.models.serving.weights import Format, Weights

Engine = Literal["vllm", "llama.cpp"]

HOST = "127.0.0.1"
FORMAT_OF: dict[Engine, Format] = {"vllm": "safetensors", "llama.cpp": "gguf"}
# No usage reports, and vLLM's workers talk over loopback too.
ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_HOST_IP": HOST}

_PROGRAMS: dict[Engine, tuple[str, str]] = {
    "vllm": ("vllm", "`pip install vllm`, in an environment of its own"),
    "llama.cpp": (
        "llama-server",
        "`brew install llama.cpp`, `winget install llama.cpp` or `conda install -c conda-forge llama.cpp`",
    ),
}
_LLAMA_CONTEXT = 8192
_LLAMA_SLOTS = 4
# vLLM's parser for the way of writing a tool call that a chat template shows. The first that fits is taken.
_TOOL_PARSERS = {
    "<function=": "qwen3_coder",
    "<arg_key>": "glm45",
    "<tool_call>": "hermes",
    "[TOOL_CALLS]": "mistral",
    "<|python_tag|>": "llama3_json",
    "<|channel|>": "openai",
}


def preferred_engines() -> list[Engine]:
    """vLLM where there is an NVIDIA GPU, unless only llama.cpp is installed."""
    if not _has_nvidia_gpu() or (shutil.which("llama-server") and not shutil.which("vllm")):
        return ["llama.cpp"]
    return ["vllm", "llama.cpp"]


def program_of(engine: Engine) -> str:
    name, how = _PROGRAMS[engine]
    if (program := shutil.which(name)) is None:
        raise JcpError(f"{name} is not on the PATH. Install it with {how}, and run this again.")
    return program


def command_for(weights: Weights, name: str, port: int, context: int | None, extra: list[str]) -> list[str]:
    """Replies carry the weights' version, so a new checkpoint under an old name is noticed. The address comes last."""
    versioned = f"{name}@{weights.version}"
    if weights.format == "gguf":
        command = [program_of("llama.cpp"), "--model", weights.path, "--alias", versioned]
        # The size is for all slots together. Left to choose their number, llama.cpp has them share one window.
        command += ["--parallel", str(_LLAMA_SLOTS), "--ctx-size", str(_LLAMA_SLOTS * (context or _LLAMA_CONTEXT))]
        command += ["--mmproj", weights.projector] if weights.projector else []
    else:
        command = [program_of("vllm"), "serve", weights.path, "--served-model-name", versioned, name]
        command += ["--generation-config", "vllm"]  # not the sampling defaults of the model's folder
        command += ["--max-model-len", str(context)] if context else []
        command += _tool_flags(Path(weights.path))
    return [*command, *extra, "--host", HOST, "--port", str(port)]


def _tool_flags(folder: Path) -> list[str]:
    """Without them vLLM refuses every request that leaves the choice of tool to the model."""
    files = [*folder.glob("chat_template.*"), *folder.glob("tokenizer_config.json")]
    template = b"".join(file.read_bytes() for file in files)
    parser = next((parser for mark, parser in _TOOL_PARSERS.items() if mark.encode() in template), None)
    return ["--enable-auto-tool-choice", "--tool-call-parser", parser] if parser else []


def _has_nvidia_gpu() -> bool:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=20, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listed.returncode == 0 and b"GPU" in listed.stdout
