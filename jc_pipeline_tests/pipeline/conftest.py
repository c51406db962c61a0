import pytest

from jc_pipeline_tests.call_logs import right_answer, stub_candidate, write_log, write_settings
from jc_pipeline_tests.stub_server import Stub


@pytest.fixture
def stub():
    with Stub(right_answer) as server:
        yield server


@pytest.fixture
def imported(jcp, stub):
    """150 tasks with two choices, neither approved, and a stub as the candidate."""
    write_settings(jcp.study, candidates=stub_candidate(stub.url))
    jcp("import", write_log(jcp.folder / "calls.jsonl", range(150), urgency=True))
    return jcp
