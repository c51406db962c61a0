"""An agent routes on another machine, and its own traces come back with no mark. Agent and main model are synthetic."""

import json
import shutil
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

import openai
import pytest

from jc_pipeline import Router
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.choices.since_export.last_export import LastExport
from jc_pipeline.pipeline.forgetting import forget
from jc_pipeline.pipeline.intake import import_traces
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.study.folder import Study
from jc_pipeline.study.trial_folders import trial_folders
from jc_pipeline_tests.commands import Jcp
from jc_pipeline_tests.live.main_model import DESK, KEY, SETTINGS, MainModel, ticket
from jc_pipeline_tests.live.studies import run
from jc_pipeline_tests.proxy.proxying import shadowing
from jc_pipeline_tests.rows import row, rows, write_lines
from jc_pipeline_tests.stub_server import Stub

KNOWN = 600


def request_of(number, system=DESK["triage"]):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": ticket(number)[0]}]
    return {"model": "desk-1", "messages": messages}


def team(number):
    return f"{ticket(number)[1].capitalize()}."


def unrouted(numbers):
    """For each call: its task, its reply and its tokens."""
    return [(number, team(number), (200, 10)) for number in numbers]


def as_call_log(calls, dated=False, usage=True, **request):
    lines = []
    for number, said, tokens in calls:
        line = {"task_id": f"t{number}", **request_of(number, **request), "output": said}
        line |= {"timestamp": datetime.now(UTC).isoformat()} if dated else {}
        lines.append(line | ({"usage": {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}} if usage else {}))
    return lines


def as_otlp(calls):
    """With no id or model of the reply."""

    def parts(messages):
        return json.dumps([{"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in messages])

    def span(number, said, tokens):
        texts = {"operation.name": "chat", "request.model": "desk-1"}
        texts["input.messages"] = parts(request_of(number)["messages"])
        texts["output.messages"] = parts([{"role": "assistant", "content": said}])
        values = {key: {"stringValue": text} for key, text in texts.items()}
        values |= {"usage.input_tokens": {"intValue": tokens[0]}, "usage.output_tokens": {"intValue": tokens[1]}}
        now = time.time_ns()
        return {
            "traceId": f"{number:032x}",
            "spanId": f"{number:016x}",
            "name": "chat desk-1",
            "startTimeUnixNano": str(now),
            "endTimeUnixNano": str(now + 10**6),
            "attributes": [{"key": f"gen_ai.{key}", "value": value} for key, value in values.items()],
        }

    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span(*call) for call in calls]}]}]}]


def exported(folder, settings, lines):
    study = Study.open(folder / "study")
    study.settings_file.write_text(settings)
    write_lines(study.exports / "known.jsonl", lines)
    run(study := Study.open(study.root), approve=True)
    shutil.move(export_policy(study, folder / "out").folder, folder / "shipped")
    return study


@pytest.fixture(scope="module")
def proven(tmp_path_factory):
    settings = SETTINGS.replace("budget: 0.1", "budget: 0.03")
    return exported(tmp_path_factory.mktemp("proven"), settings, as_call_log(unrouted(range(1000, 1000 + KNOWN))))


@pytest.fixture
def study(proven, jcp):
    shutil.copytree(proven.root, jcp.study)
    return Study.open(jcp.study)


@contextmanager
def routing(way, policy, folder):
    """Yields the agent's triage, which gives what its tracing saw. All settings are the defaults."""
    policy = shutil.copytree(policy, folder / "policy")
    with ExitStack() as stack:
        url, router = stack.enter_context(MainModel()).url, stack.enter_context(Router(policy, seed=0))
        if way == "proxy":
            url = stack.enter_context(shadowing(Jcp(folder), "--upstream", url, "--route", policy)).url
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
        client = router.wrap(client) if way == "wrap" else client

        def triage(numbers):
            def main():
                reply = client.chat.completions.create(**request_of(number))
                tokens = reply.usage.prompt_tokens, reply.usage.completion_tokens
                seen.append((number, reply.choices[0].message.content, tokens))
                return reply

            seen, [choice] = [], router.policy.rules
            for number in numbers:
                if way == "decide":
                    router.decide(choice, request=request_of(number), main=main, task_id=number)
                else:
                    main()
            return seen

        yield triage


@pytest.fixture(scope="module")
def seen(proven, tmp_path_factory):
    found = {}
    for way, count in (("decide", 1500), ("proxy", 150), ("wrap", 150)):
        with routing(way, proven.root.parent / "shipped", tmp_path_factory.mktemp(way)) as triage:
            found[way] = triage(range(3000, 3000 + count))
    return found


def figures(study):
    verdict, saving = row(study, "verdicts"), row(study, "savings")
    return verdict["coverage"], verdict["cases"], saving["calls_per_1000_tasks"], saving["task_change_high"]


def notes_on(study, lines, name="own.jsonl"):
    write_lines(study.exports / name, lines)
    import_traces(study, [])
    return " ".join(detect_choices(study).notes)


def aside(study):
    return [step["task_id"] for step in rows(study, "steps") if step["since_export"]]


@pytest.mark.parametrize("way", ["decide", "proxy", "wrap"])
@pytest.mark.parametrize("form", [as_call_log, as_otlp])
def test_traces_of_a_routing_agent_change_no_figure(study, seen, way, form):
    before, notes = figures(study), notes_on(study, form(seen[way]))
    assert f"Tasks set aside: {len(seen[way])}," in notes
    assert ("would route" if way == "decide" else "the policy's own") in notes
    run(study)
    assert (figures(study), export_policy(study).policy.lookalikes) == (before, ())


@pytest.mark.parametrize("form", [as_otlp, lambda calls: as_call_log(calls, usage=False)])
def test_traces_of_an_agent_that_never_routed_are_evidence(study, form):
    assert notes_on(study, form(unrouted(range(3000, 3200)))) == ""
    run(study, approve=True)
    assert len(rows(study, "cases")) == KNOWN + 200 and aside(study) == []


def test_only_the_time_of_routing_is_set_aside_and_it_stays_so_after_the_next_export(study, seen, jcp):
    calls = [*unrouted(range(2000, 2400)), *seen["decide"], *unrouted(range(5000, 5400))]
    write_lines(jcp.folder / "own.jsonl", as_call_log(calls, dated=True))
    assert "Tasks set aside" in jcp("import", "own.jsonl").stderr
    found, routed = set(aside(study)), {f"t{number}" for number, *_ in seen["decide"]}
    assert len(found ^ routed) < 0.2 * len(routed)
    run(study)
    export_policy(study)
    assert notes_on(study, as_call_log(unrouted(range(6000, 6050)), dated=True)) == ""
    assert set(aside(study)) == found


def test_routing_that_began_late_is_found_in_an_import_too_large_to_try_whole(study, seen, monkeypatch):
    monkeypatch.setattr("jc_pipeline.choices.since_export.setting_aside._TRIED_ON_A_STUDENT", 150)
    notes_on(study, as_call_log([*unrouted(range(4500, 6000)), *seen["decide"][-40:]]))
    found, routed = set(aside(study)), {f"t{number}" for number, *_ in seen["decide"][-40:]}
    assert len(routed - found) < 10 and len(found - routed) < 100


def test_traffic_that_the_student_holds_back_more_often_but_gets_right_is_evidence(study):
    lines = as_call_log(unrouted(range(3000, 3600)))
    for line in lines[::4]:
        line["messages"][1]["content"] += " Kindly forward my grievance upstairs, whoever supervises Tuesdays."
    assert "set aside" not in notes_on(study, lines)
    assert LastExport(study).tried()["routable"].mean() < 0.75


def test_a_new_prompt_and_a_swap_gone_wrong_are_never_set_aside(study, seen):
    edited = DESK["triage"].replace("a team.", "the best team for it. Be brief.")
    drifted = [(number, "Login.", tokens) for number, _, tokens in seen["decide"]]
    assert notes_on(study, as_call_log(drifted)) == ""
    assert "set aside" not in notes_on(study, as_call_log(unrouted(range(5000, 5300)), system=edited), "later.jsonl")


def test_our_replies_with_no_tokens_logged_are_set_aside_once_a_router_is_known_to_have_run(study, seen):
    with MainModel() as model, Router(folder := export_policy(study).folder, holdout=0) as router:
        router.wrap(openai.OpenAI(base_url=f"{model.url}/v1", api_key=KEY)).chat.completions.create(**request_of(1))
    assert "the policy's own" in notes_on(study, as_call_log(seen["wrap"], usage=False))
    forget(study, [f"t{number}" for number in range(1000, 1010)])
    assert not [*folder.glob("students/*"), *study.state.glob("exported/policy/students/*")]


@pytest.mark.parametrize("way", ["decide", "wrap"])
@pytest.mark.parametrize("form", [as_call_log, as_otlp])
def test_held_out_tasks_are_evidence_on_the_site_that_was_exported_whatever_its_traces_called_it(tmp_path, way, form):
    study = exported(tmp_path, SETTINGS, form(unrouted(range(1000, 1200))))
    with routing(way, tmp_path / "shipped", tmp_path / "agent") as triage:
        triage(range(3000, 3150))
    import_traces(study, [tmp_path / "agent/policy/audit"])
    run(study)
    assert row(study, "choices")["cases"] == len(rows(study, "cases")) == len(rows(study, "steps")) > 200


def test_a_study_reads_the_trial_of_a_policy_that_stays_where_it_was_exported(study, tmp_path):
    with MainModel() as model, Router(export_policy(study, tmp_path / "app/policy").folder, holdout=0.3) as router:
        client = router.wrap(openai.OpenAI(base_url=f"{model.url}/v1", api_key=KEY))
        for number in range(3000, 3040):
            client.chat.completions.create(**request_of(number))
    copy = Study.open(shutil.copytree(study.root, tmp_path / "copy"))
    run(study)
    assert 0 < row(study, "live_trials")["held_out_tasks"] == len(rows(study, "cases")) - KNOWN
    assert trial_folders(copy) == []


def test_tasks_that_lack_a_wholly_routed_call_are_set_aside(tmp_path):
    def lines(numbers, triaged):
        letters = as_call_log(
            [(n, f"Dear customer {n}, we are sorry. " * 3, (90, 40)) for n in numbers], system="Answer."
        )
        return sorted(letters + as_call_log(unrouted(numbers[::triaged])), key=lambda line: line["task_id"])

    study = exported(tmp_path, SETTINGS, lines(range(1000, 1300), 1))
    before = figures(study)
    assert "Tasks set aside: 400," in notes_on(study, lines(range(2000, 2400), 25))
    run(study)
    assert figures(study) == before


def test_a_model_behind_a_url_is_asked_by_a_run_alone_and_about_no_call_twice(tmp_path):
    def team_in(text, _question=None):
        return ("login", 0.4) if "thing" in text else (ticket(int(text.rpartition("ref ")[2][:4]))[1], 0.97)

    with Stub(team_in) as stub:
        settings = f"task_partitions: 0\ncandidates: {{small: {{api: chat, url: '{stub.url}', model: small}}}}"
        study = exported(tmp_path, settings, as_call_log(unrouted(range(1000, 1200))))
        hard = [number for number in range(3000, 4000) if number % 20 == 7 or number % 25 == 0]
        stub.bodies.clear()
        for numbers in (range(2000, 2200), hard):
            before = stub.calls
            assert "`jcp run` asks it" in notes_on(study, as_call_log(unrouted(numbers)), f"{numbers[0]}.jsonl")
            assert stub.calls == before
            run(study)
        asked = [text for body in stub.bodies if "(ref " in (text := json.dumps(body))]
        assert len(asked) == len(set(asked)) > 280
    assert len(set(aside(study)) ^ {f"t{number}" for number in hard}) < 15
