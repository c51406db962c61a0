"""Which recommended swaps a policy leaves out, and why. The savings that are shown leave out the same."""

import msgspec
import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.questions import Question
from jc_pipeline.router.policy import is_same_question
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CHOICES
from jc_pipeline.study.schemas.live import LIVE_TRIALS
from jc_pipeline.study.schemas.shadow import RECORDED_QUESTIONS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS
from jc_pipeline.verdicts.harm import harm_found

WORSE_LIVE = "its tasks did worse in the live trial, at this budget"


def recommended_swaps(study: Study) -> list[Row]:
    described = study.tables.scan(CHOICES).select("choice_id", "origin", "site", "field", "definition").collect()
    swaps = study.tables.read(RECOMMENDATIONS).filter(verdict="swap").drop("origin").join(described, on="choice_id")
    return swaps.sort("choice_id").to_dicts()


def actions_file(study: Study, swap: Row) -> str | None:
    """The app's own code, where the swap was proven on what that does."""
    shadow = study.settings.shadow
    return shadow.site_actions.get(swap["site"], shadow.actions) if swap["on_actions"] else None


def left_out(study: Study, swaps: list[Row], on_trial: bool = False) -> dict[str, str]:
    """By choice id. A swap that lowered the task score stays in a policy that is `on_trial`, which can clear it."""
    harmful, approved = {} if on_trial else harm_found(study, swaps).sites, approved_ids(study)
    worse = [msgspec.json.decode(text) for text in study.tables.read(LIVE_TRIALS).filter(verdict="worse")["budgets"]]
    reasons = {}
    for swap in swaps:
        choice_id = swap["choice_id"]
        if swap["origin"] == ORIGIN and choice_id not in approved:
            reasons[choice_id] = "it is no longer approved"
        elif choice_id in harmful:
            reasons[choice_id] = "it lowered the task score in a harness run"
        elif any(swap["budget"] >= budgets.get(choice_id, 1) for budgets in worse):
            reasons[choice_id] = WORSE_LIVE
        elif swap["model"] not in study.settings.tested:
            reasons[choice_id] = f"{swap['model']} is not a candidate in {study.settings_file.name}"
        elif swap["on_actions"] and not actions_file(study, swap):
            reasons[choice_id] = "it was proven on recorded actions, and its audit needs the code: see --actions"
        elif swap["origin"] == "shadow" and _yields_to_traffic(study, swap):
            reasons[choice_id] = "it is a suite's, and recorded traffic asks the same"
    for swap in swaps:
        if other := next((other for other in swap["together"] or () if other in reasons), None):
            reasons.setdefault(swap["choice_id"], f"it was proven together with {other}, which is left out")
    return reasons


def _yields_to_traffic(study: Study, swap: Row) -> bool:
    """The proxy finds a rule by its question, so a suite's swap would overrule the verdict on real requests."""
    asked = study.tables.scan(RECORDED_QUESTIONS).select("question_key", "suite", "definition").unique().collect()
    if not any(swap["choice_id"].endswith(f"-{key}") for key in asked.filter("suite")["question_key"]):
        return False
    texts = (swap["definition"], *asked.filter(~pl.col("suite"))["definition"])
    own, *others = (msgspec.json.decode(text, type=Question) for text in texts)
    return any(is_same_question(own, other) and set(own.options) == set(other.options) for other in others)
