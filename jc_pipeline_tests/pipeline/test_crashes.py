import resource
import signal
import subprocess

import pytest

from jc_pipeline_tests.call_logs import cases_asked, stub_candidate, write_log, write_settings
from jc_pipeline_tests.commands import wait_until
from jc_pipeline_tests.pipeline import kills


@pytest.mark.parametrize("disturb", [kills.during_runs, kills.during_scans])
def test_a_killed_command_resumes_to_the_same_tables(tmp_path, disturb):
    outcome = disturb(tmp_path, kills=1)
    assert outcome.differing_tables == 0
    assert outcome.most_repeats <= kills.IN_FLIGHT


def test_ctrl_c_and_failing_writes_lose_no_paid_answer(jcp, stub):
    stub.latency = 0.02
    write_settings(jcp.study, candidates=stub_candidate(stub.url, concurrency=2), task_partitions=0)
    command = ("run", write_log(jcp.folder / "calls.jsonl", range(300)), "--approve", "all")

    def heed_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    interrupted = jcp.start(*command, stderr=subprocess.PIPE, text=True, preexec_fn=heed_interrupts)
    wait_until(lambda: cases_asked(stub) > 50, 300, 0.01)
    interrupted.send_signal(signal.SIGINT)
    assert "Traceback" not in interrupted.communicate(timeout=300)[1]
    assert interrupted.returncode != 0
    assert cases_asked(stub) < 300

    # A limit on the size of files makes writes fail part way, as a full disk does.
    for size in (2_000, 1_000_000):
        limited = jcp.start(
            *command,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda size=size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        )
        assert "Traceback" not in limited.communicate(timeout=300)[1]
        assert limited.returncode == 1

    jcp(*command)
    assert jcp.sql("SELECT verdict, cases FROM verdicts") == [{"verdict": "swap", "cases": 300}]
    assert cases_asked(stub) <= 300 + 2 * 2
