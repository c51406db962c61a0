"""What an agent must install to use a policy."""

import json
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from jc_pipeline.core.errors import InputError
from jc_pipeline.router.policy import Policy

_PROJECT_FOLDER = ".packaging/jc-router"
_ENCODER = ("onnxruntime", "tokenizers")
_REMOTE = ("aiohttp", "genai_prices", "jinja2", *(() if sys.platform == "win32" else ("uvloop",)))
MODULES_BY_EXTRA = {"encoder": _ENCODER, "remote": _REMOTE, "local": (*_ENCODER, *_REMOTE, "huggingface_hub")}


def extras_of(policy: Policy, folder: Path) -> list[str]:
    extras = set()
    for settings in (each for rule in policy.rules.values() for each in rule.all_settings):
        if settings["api"] != "student":
            extras.add("local" if settings["api"] == "local" else "remote")
        elif any((folder / settings.get("path", "")).parent.glob("encoder-*")):  # exported only if a student uses it
            extras.add("encoder")
    return sorted(extras)


def check_extras(policy: Policy, folder: Path) -> None:
    """Otherwise every decision would fail over to the main model."""
    needed = (module for extra in extras_of(policy, folder) for module in MODULES_BY_EXTRA[extra])
    if missing := sorted({module for module in needed if not find_spec(module)}):
        raise InputError(f"The policy in {folder} needs {', '.join(missing)}. Run: {install_line(policy, folder)}")


def install_line(policy: Policy, folder: Path) -> str:
    """Installs this release of jc-router, from the place that the running code was installed from."""
    extras = ",".join(extras_of(policy, folder))
    name = f"jc-router[{extras}]" if extras else "jc-router"
    return f'pip install "{name}{_source()}"'


def _source() -> str:
    for installed in (found for name in ("jc-pipeline", "jc-router") for found in distributions(name=name)):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")  # PEP 610, which leaves logins out
        url = origin.get("url")
        if url is None:
            return f"=={installed.version}"
        if url.endswith(".whl"):
            place, _, wheel = url.rpartition("/")
            return f" @ {place}/{wheel.replace('jc_pipeline', 'jc_router')}"
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        return f" @ {url}" if url.endswith(_PROJECT_FOLDER) else f" @ {url}#subdirectory={_PROJECT_FOLDER}"
    return ""
