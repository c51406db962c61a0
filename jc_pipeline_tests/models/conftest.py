import pytest

from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline_tests.stub_server import Stub


@pytest.fixture
def stub():
    with Stub() as server:
        yield server


@pytest.fixture
def connect(tmp_path, stub):
    """An Evaluator on the stub. Those of one test share a cache, as the runs of one study do."""
    opened = []

    def evaluator(
        api="chat", *, cache=tmp_path / "cache", wallet=None, key=None, client=None, refresh=False, **settings
    ):
        address = {"url": stub.url, "model": "stub-1"} if api in ("chat", "systemone", "decisions") else {}
        settings = ModelSettings(api=api, **address | settings)
        more = {"cache": cache, "wallet": wallet, "key": key, "client": client, "refresh": refresh}
        opened.append(Evaluator("small", settings, root=tmp_path, **more))
        return opened[-1]

    yield evaluator
    for each in opened:
        each.close()
