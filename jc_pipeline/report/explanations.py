"""A verdict in plain words: what was found, and what to do about it."""

import math

from jc_pipeline.core.figures import counted, percent, threshold
from jc_pipeline.stats.looks import share_of_look
from jc_pipeline.stats.promise import Promise
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.trials.students.splits import MIN_TASKS

_IN_REACH = 30  # times the sample
_MOSTLY = 0.8
_WHOLE_CALL = "test a chat model with `whole_call: true`"
_STRONGER = "try a stronger candidate with `--candidate NAME=URL`"
_STILL_LEARNING = 200  # tasks on the test side


def finding(verdict: Row, unfitted: str | None) -> str:
    """`unfitted` is the reason why there is no student, if that is the case."""
    if verdict["collapse"] and verdict["verdict"] != "swap":
        found = f"On average it keeps the budget, but {_collapse(verdict)}."
    else:
        found = _finding(verdict, unfitted)
    if verdict["gate"]:
        found += " Confidence here comes from a fitted gate, which learnt from your traces when the model agrees."
    if verdict["needs_reply"] and verdict["verdict"] != "swap" and verdict["cases"]:
        found = f"Only the answers that would spare a call are judged. {found}"
    return f"It was a swap, and no longer is. {found}" if verdict["was_swap"] else found


def _collapse(verdict: Row) -> str:
    return {
        "option_lost": f"it misses too many of the cases where the main model picks {verdict['lost_option']}",
        "answer_wrong": f"it is far over budget where it answers {verdict['lost_option']}",
        "latest_traffic": "it is far over budget on the latest traffic",
        "some_users": "it is far over budget for some users",
        "no_better_than_a_constant": "it does no better than always giving the commonest answer",
    }[verdict["collapse"]]


def _finding(verdict: Row, unfitted: str | None) -> str:
    budget, tasks = percent(verdict["budget"]), counted(verdict["tasks"], "independent task")
    match verdict["reason"]:
        case "within_budget":
            return _swap(verdict)
        case "over_budget":
            return f"No threshold that routes a tenth of the cases keeps the {budget} budget; {tasks} show that."
        case "few_routable":
            return "Fewer than a tenth of the cases got an answer that could be routed."
        case "no_cases":
            return unfitted or "No case has been answered yet."
        case "few_tasks":
            return f"The test has only {tasks}, which is too few to prove a {budget} budget."
        case "repeated_tasks":
            return f"Its {verdict['cases']:,} cases are mostly copies. They come to {tasks}, which is too few."
        case "long_tasks":
            return f"A few long tasks, of up to {verdict['cases_per_task']:,} cases each, outweigh the rest."
        case "routed_together":
            return "Each choice of its call passes alone, but not all of them together in the calls that are spared."
        case "no_answers":
            return f"{verdict['model']} gave too few answers to be judged."
        case "common_inputs":
            return "It passes on new inputs, but not with the commonest ones, where it differs from the main model."
        case "costly_options":
            return f"It keeps the {budget} budget, but not yet together with the tighter budgets of costly options."
        case "misses":
            return "It keeps the budget, but is not yet shown to keep its miss budget too."
        case "near_budget":
            return f"The confident answers look within the {budget} budget, but on {tasks} that could be luck."
    return (
        f"So far even {verdict['model']}'s confident answers differ more often than {budget}, "
        f"but {tasks} are too few to rule a swap out."
    )


def _swap(verdict: Row) -> str:
    where = (
        "wherever it answers"
        if verdict["all_or_nothing"] or not verdict["threshold"]
        else f"at confidence {threshold(verdict['threshold'])} or more"
    )
    base = "those" if verdict["budget_of"] == "routed" else "all cases"
    text = (
        f"{verdict['model']} can take {percent(verdict['coverage'], 0)} of cases, {where}. "
        f"At most {percent(verdict['budget'])} of {base} will "
        f"{'change what the app does' if verdict['on_actions'] else 'differ from the main model'} "
        f"({percent(verdict['level'])} sure)."
    )
    if len(verdict["chain"] or ()) > 1:
        text += f" It asks {', then '.join(verdict['chain'])}, and stops at the first that is sure."
    if verdict["cases_per_task"] > 1:
        cases = "replies" if verdict["whole_call"] else "cases"
        text += f" After {verdict['cases_per_task']:,} {cases} in one task, the main model takes over."
    if verdict["never_route"]:
        text += f" These answers stay with the main model: {', '.join(verdict['never_route'])}."
    if others := [other for other in verdict["together"] or () if other != verdict["choice_id"]]:
        text += f" The same call also decides {', '.join(others[:5])}, and all are proven together."
    if verdict["needs_reply"] and not others:
        text += " It takes only the answers that spare the call."
    if verdict["collapse"]:
        text += f" A lower threshold keeps the budget too, but there {_collapse(verdict)}."
    if verdict["calls_saved"] == 0:
        text += " No call is saved, because the reply holds more than this choice."
    return text


def agreement(verdict: Row, measured: Row | None) -> str:
    """How the candidate does with no threshold. `measured` is its row of PERFORMANCE."""
    if not (measured and measured["cases"]):
        return ""
    model, cases = verdict["model"], counted(measured["cases"], "call" if verdict["whole_call"] else "case")
    if measured["failed"] == measured["cases"]:
        return f"It failed on all {cases}."
    agrees = "leads the app to the same action in" if verdict["on_actions"] else "agrees on"
    agrees, option = ("matches the whole reply in", ", arguments aside,") if verdict["whole_call"] else (agrees, "")
    failed = f" ({measured['failed']:,} failed)" if measured["failed"] else ""
    return (
        f"With no threshold {model} {agrees} {percent(measured['agreement'])} of {cases}{failed}; always picking the "
        f"commonest option{option} would score {percent(measured['commonest_agreement'])}."
    )


def next_step(verdict: Row, choice: Row, is_student: bool) -> str:
    if verdict["verdict"] == "swap":
        return _adopting(verdict, choice)
    return _without_swap(verdict, choice, is_student or bool(verdict["gate"]))


def _adopting(verdict: Row, choice: Row) -> str:
    if verdict["left_out"]:
        return f"The policy leaves it out, because {verdict['left_out']}."
    if verdict["calls_saved"] != 0 and (verdict["saving_per_1000"] or 0) < 0:
        return "It costs more than it saves, so adopt it only for speed or privacy, or try a cheaper candidate."
    if verdict["calls_saved"] != 0:
        guarded = not choice.get("writes") or verdict["never_route"]
        caution = "" if guarded else " It may trigger a write: consider `never_route` in choices.yaml first."
        step = "It has been routed live. Renew its rule" if choice.get("was_live") else "Adopt it"
        return f"{step} with `jcp export`.{caution}"
    return f"If the rest of the reply holds other choices, approve them. {_sparing_the_rest(choice)}"


def _without_swap(verdict: Row, choice: Row, is_student: bool) -> str:
    if verdict["reason"] == "no_answers" and (choice.get("stateless") or 0) > _MOSTLY:
        return "Its inputs were redacted or not logged whole, so no model can be asked. Record or export them in full."
    if verdict["collapse"] in ("option_lost", "no_better_than_a_constant"):
        return (
            f"If the rarer options may be missed, say how often under `miss_budgets` in choices.yaml. Or {_STRONGER}."
        )
    if verdict["collapse"] == "answer_wrong":
        return f"Put {verdict['lost_option']} under `never_route` in choices.yaml, so that the rest can be proven."
    if verdict["collapse"]:
        return f"Import more of that traffic, so that it can be learnt and judged, or {_STRONGER}."
    if verdict["reason"] == "few_routable" and verdict["whole_call"] and is_student:
        return f"The student only copies values, and is seldom sure of them here. Import more tasks, or {_STRONGER}."
    if verdict["reason"] in ("few_routable", "no_answers"):
        return 'See why with `jcp sql "SELECT error, held_back, count(*) FROM answers GROUP BY ALL"`.'
    if verdict["verdict"] == "keep" or verdict["reason"] == "routed_together":
        return f"Leave it with the main model, or {_STRONGER}."
    if verdict["reason"] == "long_tasks":
        return "Set `cases_per_task` in study.yaml, to route only the first few cases of each task."
    if verdict["reason"] == "common_inputs":
        return f"See whether the main model gives one input different answers, and steady it, or {_STRONGER}."
    if not is_student and choice.get("origin") == "traces" and verdict["cases"] < (choice.get("testable") or 0):
        return (
            f"Only {verdict['cases']:,} of its {choice['testable']:,} cases have been asked. "
            "Run again with no `--limit`, or a higher `--max-cost`."
        )
    if choice.get("answers") == 1 and choice["tasks"] >= MIN_TASKS and not verdict["cases"]:
        return "The main model always picks the same option here. If it always should, a constant can replace it."
    step = _more_data(verdict, choice, is_student)
    if (choice.get("needs_rest") or 0) > _MOSTLY and not verdict["whole_call"]:
        # A model that writes the whole reply is the stronger candidate to try, so only more data is advised beside it.
        return (
            f"{'' if _STRONGER in step else f'{step} '}Even a swap would save few calls, as "
            f"{percent(choice['needs_rest'], 0)} of replies also hold arguments or text. {_sparing_the_rest(choice)}"
        )
    if verdict["reason"] == "costly_options":
        step += " Or move those options from `option_budgets` to `never_route` in choices.yaml."
    return step


def _sparing_the_rest(choice: Row) -> str:
    return (
        "If the agent ignores that part, set `rest_unused: true` in choices.yaml. "
        f"Otherwise {choice.get('whole_call_step') or _WHOLE_CALL}."
    )


def _more_data(verdict: Row, choice: Row, is_student: bool) -> str:
    collect = {"harness": "add", "shadow": "record"}.get(verdict["origin"], "import")
    in_reach = verdict["more_cases"] and verdict["more_cases"] <= _IN_REACH * verdict["cases"]
    if verdict["reason"] == "likely_over_budget" and is_student and verdict["tasks"] < _STILL_LEARNING:
        return f"The student has had few tasks to learn from, so {collect} several times as many, or {_STRONGER}."
    if verdict["reason"] == "likely_over_budget":
        return f"More data would probably say keep, so {_STRONGER}."
    if in_reach:
        return f"{collect.title()} about {_to_collect(verdict, choice, is_student)}. That may prove a swap."
    if verdict["reason"] in ("no_cases", "few_tasks", "repeated_tasks"):
        # A student learns from about half of a small study, and only the rest is evidence.
        fewest = Promise(verdict["budget"], verdict["level"]).sharing(share_of_look(1)).fewest_tasks * (1 + is_student)
        step = f"{collect.title()} more tasks: proof takes at least {_rounded(fewest)} different ones with this choice."
        is_long = verdict["reason"] == "few_tasks" and verdict["cases"] >= 2 * max(verdict["tasks"], 1)
        return f"{step} With several cases in each, expect to need a thousand or more." if is_long else step
    return f"More data is unlikely to settle it, so {_STRONGER}."


def _to_collect(verdict: Row, choice: Row, is_student: bool) -> str:
    judged_share = verdict["cases"] / choice["cases"] if is_student and choice.get("cases") else 1
    cases, per_task = verdict["more_cases"] / max(judged_share, 0.1), verdict["cases"] / verdict["tasks"]
    if per_task < 1.5:
        return f"{_rounded(cases)} more cases from new tasks"
    return f"{_rounded(math.ceil(cases / per_task))} more different tasks that make this choice"


def _rounded(estimate: float) -> str:
    return f"{float(f'{estimate:.2g}'):,.0f}"
