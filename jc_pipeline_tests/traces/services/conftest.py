import os

import pytest

from jc_pipeline_tests.traces.services.stand_ins import Langfuse, LangSmith


@pytest.fixture(autouse=True)
def no_accounts(monkeypatch):
    """A developer's own keys and addresses must not be used."""
    for name in list(os.environ):
        if name.startswith(("LANGFUSE_", "LANGSMITH_", "LANGCHAIN_", "PHOENIX_", "MLFLOW_", "OTEL_")):
            monkeypatch.delenv(name)


@pytest.fixture(params=[Langfuse, LangSmith], ids=lambda kind: kind.name)
def service(request, monkeypatch, no_accounts):
    with request.param() as stand_in:
        for name, value in stand_in.environment.items():
            monkeypatch.setenv(name, value)
        yield stand_in
