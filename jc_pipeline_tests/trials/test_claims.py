"""Whole studies in which it would be easy to claim too much."""

import random

import pytest

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.review.file import read_review, write_review
from jc_pipeline.choices.review.reviewed import set_approval, sync_choices
from jc_pipeline.core.errors import InputError
from jc_pipeline.models.failures import CostLimitReached
from jc_pipeline.pipeline.intake import find_choices, import_traces
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.report.summary import summarize
from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS, VERDICTS
from jc_pipeline.trials import testing
from jc_pipeline.trials.resending import sendable_calls
from jc_pipeline.trials.students.fitting import fit_students
from jc_pipeline.trials.students.splits import draw_of
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.call_logs import (
    ROUTER,
    STUDENT,
    call,
    calls_of,
    message_of,
    right_answer,
    stub_candidate,
    write_settings,
)
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.verdicts.studies import add_answers, add_choice, configure

COMMON = "Where is my refund, it has gone missing."


def plain_calls(count=400):
    return [entry for number in range(count) for entry in calls_of(number)]


def studied(folder, calls, **settings):
    write_settings(folder / "study", **{"candidates": STUDENT, **settings})
    study = Study.open(folder / "study")
    import_traces(study, [write_lines(folder / "calls.jsonl", calls)])
    find_choices(study)
    set_approval(study, ["all"], True)
    run(study)
    return study


def run(study):
    for stage in (sync_choices, build_cases, fit_students, testing.test_candidates, compute_verdicts):
        stage(study)


def edit(study, **changes):
    document, _ = read_review(study)
    document["choices"]["router"].update(changes)
    write_review(study, document)


def verdicts(study):
    return dict(study.tables.read(VERDICTS).select("model", "verdict").rows())


def with_a_common_input(replies):
    """Two fifths of the traffic is one message, whose ids put it on the fitting side."""
    numbers = [number for number in range(1000, 2000) if draw_of(f"t{number}") > 0.6][:300]
    return plain_calls(450) + [
        call(number, "router", ROUTER, replies(turn), COMMON) for turn, number in enumerate(numbers)
    ]


def test_a_common_input_that_the_student_learnt_still_counts_against_it(tmp_path):
    chance = random.Random(0)
    calls = with_a_common_input(lambda turn: "delivery" if turn > 3 and chance.random() < 0.2 else "billing")
    study = studied(tmp_path, calls)
    verdict = study.tables.read(VERDICTS).row(0, named=True)
    assert (verdict["verdict"], verdict["reason"], verdict["agreement"]) == ("not proven", "common_inputs", 1)
    assert "commonest ones" in summarize(study).advice[0].finding


@pytest.mark.parametrize(("replies", "calls_saved"), [(["billing"], 1000), (["billing", "delivery"], 600)])
def test_a_common_input_adds_to_the_saving_only_if_it_is_routed(tmp_path, replies, calls_saved):
    study = studied(tmp_path, with_a_common_input(lambda turn: replies[turn % len(replies)]))
    assert study.tables.read(RECOMMENDATIONS)["calls_per_1000_tasks"].item() == pytest.approx(
        calls_saved * LIVE_SHARE, abs=20
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda study: configure(study, budget=0.01),
        lambda study: edit(study, question="Which team is least suited?"),
        lambda study: set_approval(study, ["router"], False),
    ],
)
def test_an_edit_puts_the_report_out_of_date_until_the_next_run(tmp_path, change):
    study = studied(tmp_path, plain_calls())
    assert summarize(study).headline == "Hand over 1 of 1 choice tested."
    change(study)
    summary = summarize(study)
    assert (summary.headline, summary.outdated) == ("These results are out of date.", ["router"])
    assert "Adopt" not in summary.advice[0].next_step
    run(study)
    assert not summarize(study).outdated


@pytest.mark.parametrize(
    "change",
    [lambda study: configure(study, budget=0.01), lambda study: edit(study, option_budgets={"billing": "0.01"})],
)
def test_a_swap_is_not_exported_under_a_budget_that_it_was_not_tested_for(tmp_path, change):
    study = studied(tmp_path, plain_calls())
    change(study)
    with pytest.raises(InputError, match="out of date"):
        export_policy(study)


def test_a_student_that_is_gone_has_no_swap(tmp_path):
    study = studied(tmp_path, plain_calls())
    edit(study, options=["billing", "legal"])
    run(study)
    assert verdicts(study) == {"student": "not proven"}


def test_a_stop_at_max_cost_leaves_no_candidate_with_answers_to_an_old_question(tmp_path):
    with Stub(right_answer) as stub:
        paid = stub_candidate(stub.url, price_in=1, price_out=1)["small"]
        study = studied(tmp_path, plain_calls(300), candidates={"first": paid, "second": paid, **STUDENT})
        assert set(verdicts(study).values()) == {"swap"}
        edit(study, question="Which team should take this?")
        configure(study, max_cost=0)
        with pytest.raises(CostLimitReached):
            run(study)
    compute_verdicts(study)
    assert verdicts(study) == {"first": "not proven", "second": "not proven", "student": "swap"}


def test_picking_an_option_that_needs_arguments_saves_no_call(study):
    finishes = [number < 10 for number in range(1000)]
    references = ["finish" if finish else "a" for finish in finishes]
    add_choice(study, "tool", 1000, reference=references, needs_rest=[not finish for finish in finishes])
    add_answers(study, "tool", 1000)
    compute_verdicts(study)
    assert study.tables.read(VERDICTS).select("verdict", "calls_saved").row(0) == ("not proven", None)


def test_advice_is_in_tasks_and_warns_of_a_swap_that_would_save_nothing(study):
    add_choice(study, "tool", 120, task_id=[f"t{number // 3}" for number in range(120)], needs_rest=True)
    add_answers(study, "tool", 120)
    compute_verdicts(study)
    step = summarize(study).advice[0].next_step
    assert "more different tasks" in step
    assert "Even a swap would save few calls" in step


def turns(*texts):
    return [{"role": ("assistant", "user")[index % 2], "content": text} for index, text in enumerate(texts)]


def test_a_label_among_the_prompts_later_turns_reaches_no_candidate(tmp_path):
    calls = plain_calls(60)
    for number, entry in enumerate(calls):
        entry["messages"] += turns(entry["output"], "Now write to the customer.")[: 1 + bool(number % 4)]
    study = studied(tmp_path, calls)
    cases = study.tables.read(CASES)
    assert set(cases["state"]) == set(map(message_of, range(60)))
    assert {len(sent.request.messages) for sent in sendable_calls(study, cases["step_id"].to_list())} == {2}


@pytest.mark.parametrize("examples", [lambda _: ("billing", "delivery", "account"), lambda label: (label,) * 3])
def test_worked_examples_are_not_taken_for_the_reply(tmp_path, examples):
    calls = plain_calls(60)
    for entry in calls:
        for label in examples(entry["output"]):
            entry["messages"][1:1] = turns(label, f"A note about {label}.")[::-1]
    states = studied(tmp_path, calls).tables.read(CASES)["state"]
    assert states.str.contains("Ticket").sum() == 60


def test_a_redacted_report_has_no_name_that_came_from_a_prompt(tmp_path, jcp):
    system = f"Zebra protocol applies here. {ROUTER}"
    calls = [call(number, None, system, entry["output"]) for number, entry in enumerate(plain_calls(300))]
    study = studied(tmp_path, calls)
    assert summarize(study).advice[0].choice_id.startswith("zebra")
    shown = jcp("report", "--redact", "--json").stdout + study.report.read_text(encoding="utf-8")
    assert "zebra" not in shown.lower()
    assert 'href="#choice-0">choice-1<' in shown


def test_cases_that_were_not_asked_come_before_a_call_for_more(study):
    add_choice(study, "route", 500)
    add_answers(study, "route", 20, model="small")
    configure(study, candidates={"small": {"api": "systemone", "url": "http://127.0.0.1:1/v1"}})
    compute_verdicts(study)
    assert summarize(study).advice[0].next_step.startswith("Only 20 of its 500 cases have been asked.")


@pytest.mark.parametrize(("sure_about_b", "verdict"), [(range(400), "keep"), (range(0, 2000, 5), "swap")])
def test_a_swap_must_also_hold_in_the_calls_that_are_spared(study, sure_about_b, verdict):
    """`a` differs on 2% of calls. Where those are the calls in which `b` is routed, that is 10% of the spared ones."""
    calls = [f"call{number}" for number in range(2000)]
    for choice_id in "ab":
        add_choice(study, choice_id, 2000, step_id=calls, call_choices=2)
    add_answers(study, "a", 2000, answer=["b" if number < 40 else "a" for number in range(2000)])
    sure = [number in sure_about_b for number in range(2000)]
    add_answers(
        study,
        "b",
        2000,
        answer=["a" if each else "b" for each in sure],
        confidence=[0.9 if each else 0.4 for each in sure],
    )
    compute_verdicts(study)
    recommended = study.tables.read(RECOMMENDATIONS).sort("choice_id")
    assert recommended["verdict"].to_list() == study.tables.read(VERDICTS)["verdict"].to_list() == [verdict] * 2
    assert (recommended["threshold"][0] is None) == (verdict != "swap")
    assert len(summarize(study).advice) == 2


@pytest.mark.parametrize("command", ["attach", "forget"])
def test_a_command_that_is_no_run_leaves_an_edited_choice_out_of_date(tmp_path, jcp, command):
    study = studied(tmp_path, plain_calls())
    edit(study, question="Which team is least suited?")
    task = study.tables.read(SPLITS).filter(side="test")["task_id"][0]
    (tmp_path / "scores.csv").write_text(f"task_id,score\n{task},1\n")
    jcp(command, task if command == "forget" else "scores.csv", "--study", study.root)
    assert summarize(study).outdated == ["router"]
    with pytest.raises(InputError, match="out of date"):
        export_policy(study)
