from jevcompat import mock

from jc_pipeline_tests.call_logs import calls_of, right_answer
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.stub_server import SECRET

BROKEN = {"Ticket 3:": "nonsense", "Ticket 4:": "drop", "Ticket 5:": 500}


def test_a_kind_of_request_that_is_always_refused_stops_the_run(jcp, study, stub, tmp_path):
    write_lines(tmp_path / "calls.jsonl", (call for number in range(400) for call in calls_of(number)))
    whole = f"{{api: chat, url: '{stub.url}', model: stub-1, whole_call: true, concurrency: 2}}"
    study.settings_file.write_text(f"task_partitions: 0\ncandidates:\n  whole: {whole}\n")
    stub.latency = 0.01
    stub.fault = lambda _number, body: "sky" not in str(body) and (400, {"error": f"no response_format {SECRET}"})
    error = jcp("run", "calls.jsonl", "--approve", "all", code=1).stderr
    assert "in 20 tasks (HTTP 400: it objects to the reply's schema)" in error
    assert SECRET not in error
    assert stub.calls < 200


def test_failures_are_recorded_and_a_second_run_asks_only_for_them(jcp, study, stub, tmp_path):
    write_lines(tmp_path / "calls.jsonl", (call for number in range(60) for call in calls_of(number)))
    flaky = f"{{api: chat, url: '{stub.url}', model: stub-1, retries: 1, price_in: 1, price_out: 1}}"
    study.settings_file.write_text(f"task_partitions: 0\ncandidates:\n  flaky: {flaky}\n")
    stub.answer = right_answer
    stub.fault = lambda number, body: next(
        (fault for text, fault in BROKEN.items() if text in str(body)), "throttle" if number % 10 == 0 else None
    )
    counts = "SELECT model, count(answer) AS answered, count(error) AS failed FROM answers GROUP BY 1 ORDER BY 1"
    with mock.Running(mock.MockConfig(busy_every=9)) as jev:
        first = jcp("run", "calls.jsonl", "--approve", "all", "--candidate", f"jev={jev.url}")
        assert "flaky: 60 calls" in first.stderr
        assert [tuple(row.values()) for row in jcp.sql(counts)] == [("flaky", 57, 3), ("jev", 60, 0)]
        stub.fault, calls = lambda *_: None, stub.calls
        jcp("run")
    assert stub.calls == calls + 3
    assert jcp.sql("SELECT cases, agreement FROM verdicts WHERE model = 'flaky'") == [{"cases": 60, "agreement": 1}]
    assert not [file for file in study.root.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
