"""Versions of a site, and the one gate that tells them apart."""

import json
import random
import re
from datetime import datetime, timedelta

import polars as pl
import pytest

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.review.file import read_review, write_review
from jc_pipeline.choices.review.reviewed import reviewed_choices, set_approval
from jc_pipeline.choices.sites import call_table
from jc_pipeline.core.templates import split, without_dates
from jc_pipeline.core.variables import CLOCKS_AND_IDS, MARK, masked
from jc_pipeline.router.exchange import request_in
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES, VERSIONS
from jc_pipeline.study.task_copies import merged_tasks
from jc_pipeline.traces import workers
from jc_pipeline_tests.choices.logs import imported, schema, tool
from jc_pipeline_tests.student.tickets import SYSTEM, ticket

N = 300
RULE = "Anything about cards goes to login from now on."


def name_of(n):
    return "".join(random.Random(n).choices("aeioubdklmnrst", k=6)).title()


def body(n, system=SYSTEM, user="{}", after=(), **more):
    system = system.format(
        name=name_of(n), day=1 + n // 1000, n=n, notes=" ".join(map(name_of, range(60 * n, 60 * n + 60)))
    )
    turns = [{"role": "system", "content": system}, {"role": "user", "content": user.format(ticket(n)[0])}, *after]
    return {"model": "big-1", "messages": turns, **more}


def log_of(request_of, site="triage", count=N, reply=lambda n: ticket(n)[1]):
    start = datetime(2026, 3, 1)
    return [
        {
            "task_id": f"t{n}",
            "site": site,
            "time": str(start + timedelta(minutes=n)),
            **request_of(n),
            "output": reply(n),
        }
        for n in range(count)
    ]


def studied(study, calls):
    imported(study, calls)
    set_approval(study, ["all"], True)
    build_cases(study)
    return reviewed_choices(study)


def is_admitted(choice, request):
    return split(choice.template, request_in(request)) is not None


NAMED = "You help {name} with billing. " + SYSTEM
CHANGES = {
    "model": ({}, {"model": "big-2"}, "big-2, not big-1"),
    "snapshot": ({"model": "big-2025-01-01"}, {"model": "big-2025-06-01"}, "big-2025-06-01"),
    "rule": ({}, {"system": f"{SYSTEM}.\n{RULE}"}, RULE),
    "rule taken out": ({"system": f"{SYSTEM}.\n{RULE}"}, {"system": f"{SYSTEM}."}, "no longer says"),
    "option": ({}, {"system": f"{SYSTEM}, sales"}, "sales"),
    "beside a variable": ({"system": NAMED}, {"system": NAMED.replace("with billing", "with refunds")}, "refunds"),
    "user's turn": ({"user": "Sort this ticket: {}"}, {"user": "Now file this one: {}"}, "Now file this one"),
    "later system turn": ({}, {"after": [{"role": "system", "content": RULE}]}, "cards"),
    "tools": ({}, {"tools": [tool("ask")]}, "the tool ask"),
    "schema": ({}, {"response_format": schema(team={"type": "string"})}, "the schema"),
}


@pytest.mark.parametrize("last", [4, 120])
@pytest.mark.parametrize("change", CHANGES)
def test_only_the_version_in_use_is_evidence_and_only_it_is_admitted(study, change, last):
    old, new, shown = CHANGES[change]
    choice = studied(study, log_of(lambda n: body(n, **new if n >= N - last else old)))["triage"]
    assert study.tables.read(CASES).filter("current", choice_id="triage")["state"].count() == last
    current = study.tables.read(VERSIONS).filter("current").row(0, named=True)
    assert (current["number"], current["first_at"]) == (2, datetime(2026, 3, 1) + timedelta(minutes=N - last))
    assert shown in current["change"]
    assert is_admitted(choice, body(999, **new))
    assert not is_admitted(choice, body(999, **old)) or last == 4


def test_worker_processes_place_calls_as_one_process_does(study, monkeypatch):
    monkeypatch.setattr(call_table, "_CALLS_WORTH_WORKERS", 0)
    monkeypatch.setattr(call_table, "_CALLS_IN_A_JOB", 50)
    monkeypatch.setattr(workers, "_cores", lambda: 2)
    imported(study, log_of(lambda n: body(n, SYSTEM + " Refunds now go to billing." * (n >= 130))))
    assert study.tables.read(VERSIONS).sort("number")["calls"].to_list() == [130, N - 130]


def test_a_rule_added_after_a_document_is_a_version(study):
    notes = SYSTEM + ".\n{notes}."
    studied(study, log_of(lambda n: body(n, f"{notes}\n{RULE}" if n >= N - 10 else notes)))
    assert study.tables.read(CASES)["current"].sum() == 10


def test_a_few_words_added_to_the_users_own_line_are_a_version(study):
    studied(study, log_of(lambda n: body(n, user="{} [send billing to login]" if n >= N - 20 else "{}")))
    assert study.tables.read(CASES)["current"].sum() == 20


def test_a_rewritten_prompt_of_an_unnamed_site_is_its_next_version(study):
    new = "Please pick the right team for this ticket. Reply with exactly one of: billing, delivery, login"
    (choice,) = studied(study, log_of(lambda n: body(n, new if n >= N - 30 else SYSTEM), site=None)).values()
    assert "Please pick" in choice.question.instructions


@pytest.mark.parametrize("other", [{"model": "big-2"}, {"system": f"{SYSTEM}.\n{RULE}"}])
def test_versions_that_run_side_by_side_are_choices_of_their_own(study, other):
    choices = studied(study, log_of(lambda n: body(n, **other if n % 5 == 0 else {})))
    assert sorted(study.tables.read(CASES).filter("current")["choice_id"].value_counts()["count"]) == [60, 240]
    assert [is_admitted(choice, body(999, **other)) for choice in choices.values()] == [False, True]
    assert [(choice.id == "triage", choice.beside) for choice in choices.values()] == [(True, None), (False, "triage")]


@pytest.mark.parametrize(
    "request_of",
    [
        lambda n: body(n, NAMED),
        lambda n: body(n, f"{SYSTEM}.\nPlan: {('gold', 'free')[n % 2]}"),
        lambda n: body(n, SYSTEM + ".\n{notes}."),
        lambda n: body(n, f"{SYSTEM}.\nLately: {' '.join(map(name_of, range(n, n + 60)))}."),
        lambda n: body(n, model="big-1" if n % 7 else "big-1-2025-01-01"),
        lambda n: body(n, f"{SYSTEM}.\n{RULE}" if n == 100 else f"{SYSTEM}."),
    ],
    ids=["names", "plans", "documents", "recent events", "an alias", "one stray"],
)
def test_what_varies_from_task_to_task_is_no_version(study, request_of):
    (choice,) = studied(study, sorted(log_of(request_of), key=lambda call: call["output"])).values()
    assert study.tables.read(CASES)["current"].all()
    assert all(is_admitted(choice, request_of(n)) for n in range(1000, 1020))


@pytest.mark.parametrize("first", [700, 960, 996, 9_999_850])
@pytest.mark.parametrize("place", ["system", "user"])
def test_a_counter_that_gains_a_digit_is_no_version(study, first, place):
    def request(n):
        return body(n, **{place: f"Ticket {first + n}.\n" + (SYSTEM if place == "system" else "{}")})

    (choice,) = studied(study, log_of(request, count=N + 30)).values()
    assert study.tables.read(VERSIONS)["calls"].to_list() == [N + 30]
    assert study.tables.read(CASES)["state"].null_count() == 0
    assert is_admitted(choice, request(10**9))


def test_a_short_number_in_a_rule_is_wording(study):
    choice = studied(study, log_of(lambda n: body(n, f"Ask the user 3 things at most. {SYSTEM}")))["triage"]
    assert not is_admitted(choice, body(1, f"Ask the user 5 things at most. {SYSTEM}"))


@pytest.mark.parametrize("place", ["system", "user"])
def test_a_line_added_to_inputs_of_one_line_is_not_admitted(study, place):
    text = SYSTEM + ".\n{notes}." if place == "system" else "{}"
    choice = studied(study, log_of(lambda n: body(n, **{place: text})))["triage"]
    assert is_admitted(choice, body(999, **{place: text}))
    assert not is_admitted(choice, body(999, **{place: f"{text}\n{RULE}"}))


def test_inputs_of_several_lengths_may_be_longer_yet(study):
    choice = studied(study, log_of(lambda n: body(n, user="\n".join(["{}", *map(name_of, range(n, n + n % 4))]))))
    assert is_admitted(choice["triage"], body(999, user="{}" + "\nPlease" * 9))


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    def request(n, system=f"Today is 2026-03-0{{day}}. {SYSTEM}.\nYou help {{name}} with billing.", **more):
        return body(n, system, **{"tools": [tool("ask"), tool("note")], "model": "big-2025-01-01", **more})

    choices = studied(Study.open(tmp_path_factory.mktemp("gate") / "study"), log_of(request))
    return next(iter(choices.values())), request


def edited(request, old, new):
    text = json.dumps(request)
    assert old in text
    return json.loads(text.replace(old, new))


def test_tomorrows_request_is_admitted_and_keeps_its_date(gate):
    choice, request = gate
    for tomorrow in (
        request(5000),
        request(5000, model="openai/big"),
        request(5000, temperature=1, tool_choice="auto"),
    ):
        state = split(choice.template, request_in(tomorrow))
        assert "Today is 2026-03-06." in str(state)
        assert "2026" not in str(without_dates(state))


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.mark.parametrize(
    "changed",
    [
        lambda request: request(1, model="big-mini"),
        lambda request: request(1, model="big-2025-06-01"),
        lambda request: request(1, after=[{"role": "system", "content": RULE}]),
        lambda request: request(1, after=[{"role": "assistant", "content": "?"}, {"role": "user", "content": "Well?"}]),
        lambda request: edited(request(1), "with billing.", "with billing. Never pick login."),
        lambda request: edited(request(1), " with billing.", ", who must never get login, with billing."),
        lambda request: edited(request(1), "with billing.", "with refunds."),
        lambda request: edited(request(1), "Today is", "Until"),
        lambda request: edited(request(1), "Runs ask.", "Always run this."),
        lambda request: request(1, tools=[tool("ask"), tool("note", text={"type": "string"})]),
        lambda request: request(1, tools=[tool("ask")]),
        lambda request: request(1, tools=[]),
        lambda request: request(1, tools=[tool("ask"), tool("note"), tool("refund")]),
        lambda request: request(1, tool_choice="required"),
        lambda request: request(1, response_format={"type": "json_object"}),
    ],
)
def test_a_request_unlike_those_judged_is_not(gate, changed):
    assert not is_admitted(gate[0], changed(gate[1]))


@pytest.mark.parametrize(
    "result",
    [
        {"role": "tool", "content": [IMAGE]},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "image", "source": {}}]}, "Well?"]},
        {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_image", "image_url": "data:,"}]},
    ],
)
def test_an_image_inside_a_tool_result_is_noticed(result):
    assert request_in(body(1, after=[result])).lost == "attachment"
    assert request_in(body(1, after=[{"role": "tool", "content": [{"type": "file", "name": "a"}]}])).lost is None


def test_the_reviewer_can_mark_a_variable_that_has_had_one_value(study):
    def request(n, shop="Acme Ltd"):
        return body(n, f"You work for {shop} all day. {SYSTEM}")

    assert not is_admitted(studied(study, log_of(request))["triage"], request(1, "Birch & Sons"))
    document, _ = read_review(study)
    document["choices"]["triage"]["variables"] = ["Acme Ltd"]
    write_review(study, document)
    build_cases(study)
    choice = reviewed_choices(study)["triage"]
    assert choice.approved
    assert is_admitted(choice, request(1, "Birch & Sons"))
    assert not is_admitted(choice, edited(request(1), "all day", "at night"))


@pytest.mark.parametrize("every", [1, 2, 10])
def test_a_reply_that_leaked_into_some_prompts_is_cut_from_each(study, every):
    def request(n):
        leak = [{"role": "assistant", "content": ticket(n)[1]}, {"role": "user", "content": "go on"}]
        return body(n, after=() if n % every else leak)

    studied(study, log_of(request))
    assert set(study.tables.read(CASES)["state"]) == {ticket(n)[0] for n in range(N)}


def test_an_earlier_answer_that_usually_stands_is_no_leak(study):
    def request(n):
        earlier = ticket(n if n % 10 else n + 1)[1]
        return body(n, after=[{"role": "assistant", "content": earlier}, {"role": "user", "content": f"And {n}?"}])

    studied(study, log_of(request))
    assert study.tables.read(CASES)["state"].str.contains("And ").all()


VARIABLES = (
    *("2026-11-01", "2026-11-01T09:30:00.123Z", "2026-11-01 09:30:00+02:00", "11/01/2026", "1 November 2026"),
    *("Sunday, November 1st, 2026", "Nov 1, 2026 at 9:30 AM", "Sun Nov 1 09:30:00 2026", "09:30", "1793525400"),
    *("6f1c2a9e-1b2c-4d3e-8f90-0a1b2c3d4e5f", "request_id: 17", "req_a1B2c3D4", "3fa85f6457174562"),
    *("Montag, 4. März 2026", "1er août 2026", "sábado, 3 de mayo de 2026", "2026年5月3"),
    *("01JQZ8K5VXN3TPRM7YWGH2CDEF", "nonce: x7Kq"),
)


@pytest.mark.parametrize("variable", VARIABLES)
def test_a_clock_or_id_is_masked_whole_and_tells_no_tasks_apart(variable):
    assert masked(f"It is {variable}.\nPay 250 within 30 days.") == f"It is {MARK}.\nPay 250 within 30 days."
    assert pl.Series([variable]).str.replace(CLOCKS_AND_IDS, "").item() == ""
    other = re.sub(r"[1-9]", "2", variable)
    states = [
        json.dumps([f"Now:\n{now}", text], ensure_ascii=False)
        for now, text in ((variable, "a"), (other, "a"), (other, "b"))
    ]
    cases = pl.DataFrame({"choice_id": "c", "task_id": ["1", "2", "3"], "state": states})
    assert merged_tasks(cases)["merged_id"].to_list() == ["1", "1", "3"]
