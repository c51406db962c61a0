"""Numbers and identity: what is one call, what it cost, and what later imports do."""

import json
import shutil
from collections import Counter

import pytest

from jc_pipeline.models.cost.prices import listed_price
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import SPANS, STEPS
from jc_pipeline.traces.forgetting import forget_traces
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.payload_file import read_lines
from jc_pipeline.traces.payloads import logged_calls
from jc_pipeline_tests.traces.exports import MADE, MESSAGES, add, call, exchanges, lines, problems, steps, write


def run(name, kind, parent=None, start=0, trace="t", **fields):
    times = {"start_time": 1_741_946_400_000 + start, "end_time": 1_741_946_401_000 + start}
    return {"id": name, "name": name, "run_type": kind, "parent_run_id": parent, "trace_id": trace, **times, **fields}


def stored_text(study):
    return b"".join(line for path in study.tables.folder.glob("spans/*.zst") for line in read_lines(path))


def test_wrappers_and_twins_count_once_but_a_call_inside_a_tool_is_its_own(study):
    content = {"inputs": {"messages": MESSAGES}, "outputs": {"output": "delivery"}}
    usage = {"prompt_tokens": 10, "completion_tokens": 1}
    runs = [
        run("outer", "llm", **content, **usage, total_cost="0.5"),
        run("http", "chain", "outer", 1),
        run("inner", "llm", "http", 2),
        run("search", "tool", "outer", 100),
        run("in the tool", "llm", "search", 200, **content, **usage),
        run("one twin", "llm", None, 5000, **content, **usage),
        run("other twin", "llm", None, 5002, **usage),
    ]
    add(study, lines(*reversed(runs)))
    assert steps(study, "name", "kind", "input_tokens", "cost_usd") == [
        ("outer", "other", None, None),
        ("http", "other", None, None),
        ("inner", "llm", 10, 0.5),
        ("search", "tool", None, None),
        ("in the tool", "llm", 10, None),
        ("one twin", "other", None, None),
        ("other twin", "llm", 10, None),
    ]
    assert [reply for _turns, reply in exchanges(study)] == ["delivery"] * 3


def test_parents_that_form_a_cycle_do_not_hang(study):
    assert add(study, lines(run("a", "chain", "b", trace=None), run("b", "llm", "a", trace=None))).steps == 2


def test_a_trace_joins_up_across_imports_and_ids_stay(study):
    add(study, lines(run("1", "llm", "0", 5, inputs={"prompt": "first"})), "a")
    add(study, lines(run("1", "llm", trace="u", inputs={"prompt": "second"})), "b")
    add(study, lines(run("0", "chain"), {"id": "1", "trace_id": "t", "outputs": {"text": "ok"}, "end_time": None}), "c")
    assert steps(study, "trace_id", "step_id", "parent_id") == [("t", "0", None), ("t", "1", "0"), ("u", "u:1", None)]
    assert sorted(exchanges(study), key=str) == [([("user", "first")], "ok"), ([("user", "second")], None)]


def test_trees_with_no_trace_id_that_reuse_ids_stay_apart(study):
    for start in (0, 9000, 0):
        tree = [run("root", "chain", None, start, None), run("1", "llm", "root", start, None)]
        summary = add(study, json.dumps({"runs": tree}), f"after {len(steps(study, 'name'))}")
    assert (summary.traces, summary.steps) == (2, 4)


def test_repeats_in_a_log_are_kept_and_overlaps_are_not_doubled(study):
    same = {"prompt": "hi", "output": "hello"}
    assert add(study, lines(same, same, call(1), call(1)), "monday").calls == 4
    before = set(steps(study, "step_id"))
    summary = add(study, json.dumps([same, call(1), call(2)], indent=2), "overlap")
    assert (summary.calls, summary.new_steps, summary.tasks) == (5, 1, 4)
    assert before < set(steps(study, "step_id"))


def test_only_changed_files_are_read_and_a_growing_one_is_stored_once(study):
    other, growing = write(study, lines(call(0)), "other"), write(study, lines(call(1)) + '{"torn', "log")
    import_exports(study, [other])
    assert import_exports(study, [other, growing]).problems == 1
    stamp = study.tables.stamp(STEPS)
    assert (import_exports(study, [other, growing]).files, study.tables.stamp(STEPS)) == (0, stamp)
    growing.write_text(lines(call(1), call(2)))
    summary = import_exports(study, [other, growing])
    assert (summary.files, summary.calls, summary.problems, study.tables.count(SPANS)) == (1, 3, 0, 3)


def test_data_stays_when_the_file_is_replaced_and_the_study_moves(study, tmp_path):
    add(study, lines(call(1)))
    add(study, lines(call(22)))
    shutil.rmtree(tmp_path / "in")
    moved = Study.open(shutil.move(study.root, tmp_path / "elsewhere"))
    assert import_exports(moved, [moved.exports]).calls == 2
    assert [turns for turns, _reply in exchanges(moved)] == [[("user", "Ticket 1")], [("user", "Ticket 22")]]


def test_a_forgotten_trace_is_erased_and_stays_away(study):
    add(study, lines(call(1), call(2)))
    assert forget_traces(study, ["t1", "unknown"]) == 1
    add(study, lines(call(1), call(3)), "again")
    assert steps(study, "task_id") == [("t2",), ("t3",)]
    assert b"Ticket 2" in stored_text(study)
    assert "Ticket 1" not in stored_text(study).decode() + study.tables.read(SPANS).write_csv()
    assert forget_traces(study, ["t2", "t3"]) == 2
    assert (steps(study, "task_id"), stored_text(study), forget_traces(study, ["t2"])) == ([], b"", 0)
    assert add(study, lines(call(4)), "later").calls == 1


def test_forgetting_leaves_no_id_even_in_an_earlier_reading_of_the_file(study, tmp_path):
    folder, secret = tmp_path / "logs", {**call(1), "task_id": "ann@example.org"}
    folder.mkdir()
    (folder / "other.jsonl").write_text(json.dumps(call(2)))
    for calls in ([secret], [secret, call(3)]):
        (folder / "growing.jsonl").write_text("\n".join(map(json.dumps, calls)))
        import_exports(study, [folder])
    assert forget_traces(study, ["ann@example.org"]) == 1
    add(study, lines(secret, call(4)), "again")
    held = stored_text(study).decode() + study.tables.read(SPANS).write_csv()
    assert [text for text in ("ann@", "Ticket 1", "Ticket 3") if text in held] == ["Ticket 3"]


def test_forgetting_one_of_two_identical_calls_keeps_the_other(study):
    add(study, lines(*[{"prompt": "Hello", "output": "Hi"}] * 2))
    (first,), second = steps(study, "trace_id")
    forget_traces(study, [first])
    add(study, lines(call(1)), "later")
    assert steps(study, "trace_id") == [second, ("t1",)]


def test_a_late_record_with_no_trace_id_is_forgotten_with_its_parent(study):
    run = {"run_type": "chain", "inputs": {"text": "private"}}
    add(study, lines({**run, "id": "a", "trace_id": "gone"}, {**run, "id": "b", "trace_id": "kept"}))
    forget_traces(study, ["gone"])
    add(study, lines({**run, "id": "c", "parent_run_id": "a"}), "late")
    assert steps(study, "trace_id") == [("kept",)]


def test_answers_and_keys_beside_a_prompt_are_not_stored(study):
    turns = [*MESSAGES, {"role": "assistant", "content": "delivery"}]
    logged = call(1, model_parameters={"temperature": 0, "api_key": "sk-secret"})
    add(study, lines({"task_id": 0, "traj": turns, "info": {"right": "secret action"}}, logged))
    assert b"secret" not in stored_text(study)
    assert [one.request.temperature for one in logged_calls(study)] == [None, 0]


def test_a_session_is_one_task_unless_the_study_says_otherwise(study):
    turns = [{"trace_id": f"r{number}", "session_id": "s", "prompt": "hi", "output": "no"} for number in range(3)]
    summary = add(study, lines(*turns))
    assert (summary.traces, summary.tasks, "task_is: trace" in summary.notes[0]) == (3, 1, True)
    with study.editing_settings() as settings:
        settings["task_is"] = "trace"
    assert import_exports(study, []).tasks == 3


def test_a_logged_cost_of_zero_is_zero(study):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    add(study, lines(call(0, model="gpt-4o", cost=0, usage=usage), call(1, model="gpt-4o", cost=0.5, usage=usage)))
    assert steps(study, "cost_usd", "cost_from") == [(0, "log"), (0.5, "log")]


def test_calls_that_continue_a_conversation_are_one_task_though_the_log_has_no_ids(study):
    def conversation(number):
        turns = [{"role": "system", "content": f"Help. It is 10:{number:02}."}]
        for text in ("hi", f"where is parcel {number}?", "thanks")[: 1 + number % 3]:
            turns = [*turns, {"role": "user", "content": text}]
            yield {"messages": turns, "output": "ok"}
            turns = [*turns, {"role": "assistant", "content": "ok"}]

    examples = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    alone = [{"messages": [*examples, {"role": "user", "content": str(n)}], "output": "b"} for n in range(5)]
    calls = sorted((call for n in range(30) for call in conversation(n)), key=lambda call: len(call["messages"]))
    add(study, lines(*calls, *alone))
    assert sorted(Counter(steps(study, "task_id")).values()) == [1] * 15 + [2] * 10 + [3] * 10


def test_cost_comes_from_the_log_then_the_study_then_the_list(study):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 600}}
    long = {"prompt_tokens": 900_000, "completion_tokens": 1}
    logged = [call(0, cost=0.25), call(1, model="gpt-4o", usage=usage), call(2, model="mine", usage=usage)]
    add(study, lines(*logged, call(3, model="gpt-4o"), call(4, model="gemini-2.5-pro", usage=long)))
    listed, tiered = listed_price("gpt-4o").cost(1000, 100, 600), listed_price("gemini-2.5-pro").cost(900_000, 1)
    assert [cost for (cost,) in steps(study, "cost_usd")] == pytest.approx([0.25, listed, None, None, tiered])
    with study.editing_settings() as settings:
        settings.update(price_in=1, price_out=10)
    import_exports(study, [])
    assert steps(study, "cost_usd", "cost_from")[:4] == [
        (0.25, "log"),
        (pytest.approx(0.0017), "study"),  # the list halves the rate of cached tokens
        (pytest.approx(0.002), "study"),
        (None, None),
    ]


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}, *MESSAGES]
GAPS = {
    "only root runs": lines(run("root", "chain", inputs={"question": "hi"})),
    "no prompt": lines(run("a", "llm")),
    "cut off": (MADE / "otlp_cut_off.pb").read_bytes(),
    "redacted": lines(call(1, prompt="__REDACTED__")),
    "Python objects": lines(call(1, prompt="[{'role': 'user', 'content': 'hi'}]")),
    "as one text": lines(call(1, prompt="system: Route.\nuser: hi")),
    "previous_response_id": lines(call(1, prompt={"input": "and then?", "previous_response_id": "r"})),
    "an image": lines(call(1, prompt=IMAGE)),
    "schemas were not logged": lines(call(1, output={"tool_calls": [{"name": "search", "args": {}}]})),
}


@pytest.mark.parametrize("reason", GAPS)
def test_what_cannot_be_replayed_says_why(study, reason):
    summary = add(study, GAPS[reason])
    assert not any(can for (can,) in steps(study, "replayable"))
    assert any(reason in note for (note,) in steps(study, "replay_note"))
    assert [message for _line, message in problems(study)] == summary.notes != []
