"""A verdict in plain words: what was found, and what to do about it."""

import math

from jc_pipeline.core.figures import counted, percent, threshold
from jc_pipeline.stats.promise import Promise
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.trials.students.splits import MIN_TASKS

_IN_REACH = 30  # times the sample
_MOSTLY = 0.8


def finding(verdict: Row, unfitted: str | None, by_action: bool) -> str:
    """`unfitted` is the reason why there is no student, if that is the case."""
    budget, tasks = percent(verdict["budget"]), counted(verdict["tasks"], "independent task")
    match verdict["reason"]:
        case "within_budget":
            return _swap(verdict, by_action)
        case "over_budget":
            return f"No threshold that routes a tenth of the cases keeps the {budget} budget; {tasks} show that."
        case "few_routable":
            return "Fewer than a tenth of the cases got an answer that could be routed."
        case "no_cases":
            return unfitted or "No case has been answered yet."
        case "few_tasks":
            return f"{tasks} could be used for testing, which is too few to prove a {budget} budget."
        case "repeated_tasks":
            return f"Its {verdict['cases']:,} cases are mostly copies. They come to {tasks}, which is too few."
        case "long_tasks":
            return f"A few long tasks, of up to {verdict['cases_per_task']:,} cases each, outweigh the rest."
        case "routed_together":
            return "It passes on its own, but not in the calls where the reply's other choices would be routed too."
        case "several_candidates":
            return f"{verdict['model']} passes on its own, but not once the other candidates tried are allowed for."
        case "common_inputs":
            return "It passes on new inputs, but not with the commonest ones, where it differs from the main model."
        case "costly_options":
            return f"It keeps the {budget} budget, but not yet together with the tighter budgets of costly options."
        case "misses":
            return "It keeps the budget, but is not yet shown to miss few enough warnings."
        case "near_budget":
            return f"Its confident answers look within the {budget} budget, but {tasks} cannot rule out chance."
    return f"Even its confident answers differ more often than {budget} so far, but {tasks} do not settle that."


def _swap(verdict: Row, by_action: bool) -> str:
    where = (
        "wherever it answers"
        if verdict["all_or_nothing"]
        else f"at confidence {threshold(verdict['threshold'])} or more"
    )
    base = "those" if verdict["budget_of"] == "routed" else "all cases"
    text = (
        f"{verdict['model']} can take {percent(verdict['coverage'], 0)} of cases, {where}. "
        f"It is {percent(verdict['level'])} sure that at most {percent(verdict['budget'])} of {base} "
        + ("will change what the app does." if by_action else "will differ from the main model.")
    )
    if verdict["cases_per_task"] > 1:
        text += f" That covers the first {verdict['cases_per_task']:,} cases in a task."
    if verdict["never_route"]:
        text += f" It does not cover the answers {', '.join(verdict['never_route'])}."
    if verdict["calls_saved"] == 0:
        text += " No call is saved, because the reply holds more than this choice."
    return text


def next_step(verdict: Row, choice: Row, is_student: bool) -> str:
    if verdict["verdict"] == "swap":
        if verdict["calls_saved"] != 0 and (verdict["saving_per_1000"] or 0) < 0:
            return "It costs more than it saves, so adopt it only for speed or privacy, or try a cheaper candidate."
        if verdict["calls_saved"] != 0:
            guarded = not choice.get("writes") or verdict["never_route"]
            caution = "" if guarded else " It may trigger a write: consider `never_route` in choices.yaml first."
            return f"Adopt it with `jcp export`.{caution}"
        return (
            "If the rest of the reply is unused, say so in choices.yaml; if it holds other choices, approve them. "
            "Otherwise test a chat model with `whole_call: true`."
        )
    other = "try a stronger candidate with `--candidate NAME=URL`"
    if verdict["reason"] == "few_routable":
        return 'See why with `jcp sql "SELECT error, held_back, count(*) FROM answers GROUP BY ALL"`.'
    if verdict["verdict"] == "keep" or verdict["reason"] == "routed_together":
        return f"Leave it with the main model, or {other}."
    if verdict["reason"] == "long_tasks":
        return "Set `cases_per_task` in study.yaml, to route only the first few cases of each task."
    if verdict["reason"] == "common_inputs":
        return f"See whether the main model gives one input different answers, and steady it, or {other}."
    if not is_student and choice.get("origin") == "traces" and verdict["cases"] < (choice.get("testable") or 0):
        return (
            f"Only {verdict['cases']:,} of its {choice['testable']:,} cases have been asked. "
            "Run again with no `--limit`, or a higher `--max-cost`."
        )
    if choice.get("answers") == 1 and choice["tasks"] >= MIN_TASKS and not verdict["cases"]:
        return "The main model always picks the same option here. If it always should, a constant can replace it."
    step = _more_data(verdict, choice, is_student, other)
    if verdict["reason"] == "costly_options":
        step += " Or move those options from `option_budgets` to `never_route` in choices.yaml."
    if (choice.get("needs_rest") or 0) > _MOSTLY and not verdict["whole_call"]:
        step += (
            f" Even a swap would save few calls, as {percent(choice['needs_rest'], 0)} of replies also hold arguments "
            "or text: consider a chat model with `whole_call: true`."
        )
    return step


def _more_data(verdict: Row, choice: Row, is_student: bool, other: str) -> str:
    in_reach = verdict["more_cases"] and verdict["more_cases"] <= _IN_REACH * verdict["cases"]
    if verdict["reason"] == "likely_over_budget":
        collect = f" Or import about {_to_collect(verdict, choice, is_student)}." if in_reach else ""
        return f"More data would probably say keep, so {other}.{collect}"
    if in_reach:
        return f"Import about {_to_collect(verdict, choice, is_student)}, then run again."
    if verdict["reason"] in ("no_cases", "few_tasks", "repeated_tasks"):
        # A student learns from about half of a small study, and only the rest is evidence.
        fewest = Promise(verdict["budget"], verdict["level"]).fewest_tasks * (1 + is_student)
        return f"Import more tasks: proof takes at least {_rounded(fewest)} different ones that make this choice."
    return f"More data is unlikely to settle it, so {other}."


def _to_collect(verdict: Row, choice: Row, is_student: bool) -> str:
    judged_share = verdict["cases"] / choice["cases"] if is_student and choice.get("cases") else 1
    cases, per_task = verdict["more_cases"] / max(judged_share, 0.1), verdict["cases"] / verdict["tasks"]
    if per_task < 1.5:
        return f"{_rounded(cases)} more cases from new tasks"
    return f"{_rounded(math.ceil(cases / per_task))} more different tasks that make this choice"


def _rounded(estimate: float) -> str:
    return f"{float(f'{estimate:.2g}'):,.0f}"
