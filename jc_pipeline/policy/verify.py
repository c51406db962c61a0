"""jcp run --verify: the policy as an arm, through the Router, on tasks that were not used to choose it."""

import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids
from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.progress import note
from jc_pipeline.harness.experiment import lend_keys
from jc_pipeline.harness.verifying import hold_tasks_back, verify_in_harness
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.router import exchange
from jc_pipeline.router.router import Router
from jc_pipeline.router.whole_reply import agreement, share_spared
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import RUNS
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS
from jc_pipeline.study.settings.harness import POLICY_ARM
from jc_pipeline.study.store import frame_of
from jc_pipeline.study.task_copies import merged_tasks
from jc_pipeline.trials.replay_arms import replayed_runs
from jc_pipeline.trials.resending import exchanges

_USED = "used-tasks.json"


def prepare_verification(study: Study) -> None:
    """Before the run: keep some of a harness's tasks back or, with only traces, set today's policy aside."""
    discard_policy_copy(study)
    if study.settings.harness:
        hold_tasks_back(study, study.settings.harness)
    elif _has_swap(study):
        export_policy(study, _copy(study), on_trial=True)
        answered = study.tables.scan(CASES).join(study.tables.scan(ANSWERS), on="case_id", how="semi")
        used = pl.concat([answered.select("task_id"), study.tables.scan(SPLITS).select("task_id")]).unique().collect()
        write_atomically(_copy(study) / _USED, msgspec.json.encode(used["task_id"].to_list()))


def verify_policy(study: Study) -> Counter[str]:
    """After the verdicts, and before the arms are compared."""
    lend_keys(study)
    try:
        if (harness := study.settings.harness) and _has_swap(study):
            return verify_in_harness(study, harness, export_policy(study, _copy(study), on_trial=True).folder)
        if not harness and (_copy(study) / _USED).exists():
            return _verify_on_new_traces(study)
    finally:
        discard_policy_copy(study)
    if _has_swap(study):
        note("Nothing was verified: every task was used to choose the policy. Run --verify again with newer traces.")
    else:
        note("Nothing was verified: no choice has a swap yet, so there is no policy.")
    return Counter()


def discard_policy_copy(study: Study) -> None:
    shutil.rmtree(_copy(study), ignore_errors=True)


def _copy(study: Study) -> Path:
    return study.state / "policy"


def _has_swap(study: Study) -> bool:
    return "swap" in study.tables.read(RECOMMENDATIONS)["verdict"]


def _verify_on_new_traces(study: Study) -> Counter[str]:
    used = msgspec.json.decode((_copy(study) / _USED).read_bytes())
    with Router(_copy(study), audit_rate=0, wallet=Wallet.of(study)) as router:
        ruled = list(router.policy.rules.keys() & approved_ids(study))
        cases = current_cases(study, ORIGIN).filter(pl.col("choice_id").is_in(ruled))
        copies = merged_tasks(cases.with_columns(choice_id=pl.lit("")))
        new = copies.filter(~pl.col("task_id").is_in(used).any().over("merged_id"))
        order = study.tables.scan(STEPS).select("step_id").with_row_index("place")
        cases = cases.join(new.lazy(), on="task_id", how="semi").join(order, on="step_id").sort("place")
        calls = cases.select("step_id", "task_id", "case_id", "choice_id").collect().rows_by_key("step_id")
        rows = list(_decided(study, router, calls))
    if not rows:
        note("Nothing was verified: every task was used to choose the policy. Give --verify newer traces.")
        return Counter()
    routed = pl.Series("routed", [row["routed"] for row in rows])
    answers = frame_of(ANSWERS, rows).with_columns(routed, arm=pl.lit(POLICY_ARM))
    study.tables.write(RUNS, replayed_runs(study, answers.lazy()), POLICY_ARM)
    return Counter(verified=new.height)


def _decided(study: Study, router: Router, calls: dict[str, list[tuple[str, str, str]]]) -> Iterator[dict[str, Any]]:
    """The log plays the main model."""
    logged = exchanges(study, list(calls))
    for step_id, cases in calls.items():
        call, choice_ids = logged[step_id], [choice_id for _, _, choice_id in cases]
        decision = router.decide(choice_ids, main=lambda: None, task_id=cases[0][0], request=call.request)
        differs = spares = None
        if decision.reply and (reply := exchange.message_in(decision.reply)):
            choices = router.policy.choices
            site = [choice for choice in choices.values() if choice.site == choices[choice_ids[0]].site]
            differs = not agreement(site, call.request, reply, call.replies)
            spares = share_spared(site, call.request, reply, call.replies[0])
        usage = decision.usage
        for _, case_id, choice_id in cases:
            yield {
                "case_id": case_id,
                "choice_id": choice_id,
                "answer": decision.answers[choice_id],
                "routed": decision.routed,
                "differs": differs,
                "spares": spares,
                "whole_call": differs is not None,
                "latency_ms": usage.latency_ms,
                "cost_usd": usage.cost_usd and usage.cost_usd / len(cases),
            }
