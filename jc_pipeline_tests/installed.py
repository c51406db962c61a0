"""Servers and SDKs that are too large for the project's own environment. Tests that need them skip without them.

python -m jc_pipeline_tests.installed FOLDER    # needs uv and npm
JCP_SERVICES=FOLDER pytest -k test_installed_
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PYTHON_PACKAGES = {
    "phoenix": ["arize-phoenix", "opentelemetry-sdk<1.46"],  # 1.46 dropped a class that Phoenix imports
    "mlflow": ["mlflow"],
    "agents": ["langgraph", "langchain-openai", "openai-agents", "filelock", "msgspec", "numpy", "psutil", "xxhash"],
    "litellm": ["litellm[proxy]"],
    "sdks": [
        *("langfuse", "langsmith", "openai", "opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http"),
        *("opentelemetry-instrumentation-openai-v2==2.4b0", "opentelemetry-util-genai==0.4b0"),  # a pair that fits
    ],
}
NODE_PACKAGES = [
    *("api", "sdk-trace-base", "sdk-logs"),
    *(f"exporter-{signal}-otlp-{form}" for signal in ("trace", "logs") for form in ("http", "proto")),
]


def installed(name):
    if not os.environ.get("JCP_SERVICES"):
        pytest.skip("JCP_SERVICES is not set")
    return Path(os.environ["JCP_SERVICES"]).resolve() / name


def environment(home, **variables):
    """Nothing of the developer's own, so that no account is used."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "OPENBLAS_NUM_THREADS": "1", **variables}


def run(command, home, **variables):
    done = subprocess.run(
        list(map(str, command)),
        cwd=home,
        env=environment(home, **variables),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    for name, packages in PYTHON_PACKAGES.items():
        subprocess.run(["uv", "venv", "-q", "--allow-existing", folder / name], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "--python", folder / name / "bin/python", *packages], check=True)
    packages = ["openai", *(f"@opentelemetry/{name}" for name in NODE_PACKAGES)]
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--prefix", folder / "node", *packages], check=True)
