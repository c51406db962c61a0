"""Where a full run contradicts a swap: a choice can keep its budget and still lower the task score."""

from dataclasses import dataclass

import polars as pl

from jc_pipeline.core.figures import counted, percent
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CHOICES
from jc_pipeline.study.schemas.runs import ARM_CHOICES, ARMS, COMPARISONS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.settings.harness import POLICY_ARM


@dataclass(frozen=True)
class Harm:
    warnings: list[str]
    sites: dict[str, str]  # by choice id, for swaps that should not be adopted


def harm_found(study: Study, recommendations: list[Row]) -> Harm:
    """An arm is harmful if its score is shown to be lower. Once the policy has been run, that run alone decides."""
    scores = study.tables.read(COMPARISONS).filter(metric="score").select("arm", "baseline", "value", "high", "verdict")
    arms = study.tables.read(ARMS).join(scores, on="arm")
    harmful = arms.filter(pl.col("high") < 0, pl.col("verdict") != "safe").to_dicts()
    deciding = [arm for arm in harmful if arm["arm"] == POLICY_ARM] if POLICY_ARM in arms["arm"] else harmful
    losses = study.tables.read(ARM_CHOICES).filter(pl.col("score_change") < 0).sort("score_change")
    lost_at = {arm["arm"]: losses.filter(arm=arm["arm"]).to_dicts() for arm in harmful}
    site_of = dict(study.tables.read(CHOICES).select("choice_id", "site").iter_rows())

    def is_blamed(swap: Row, arm: Row) -> bool:
        sites = {loss["site"] for loss in lost_at[arm["arm"]]}
        return arm["model"] in (None, swap["model"]) and (not sites or site_of.get(swap["choice_id"]) in sites)

    swaps = [row for row in recommendations if row["verdict"] == "swap" and row["choice_id"] in site_of]
    blamed = [swap["choice_id"] for swap in swaps if any(is_blamed(swap, arm) for arm in deciding)]
    warnings = [_warning(arm, lost_at[arm["arm"]]) for arm in harmful]
    if blamed:
        warnings.append(f"Left out of the policy and of the savings: {', '.join(blamed)}.")
    return Harm(warnings, {choice_id: site_of[choice_id] for choice_id in blamed})


def _warning(arm: Row, losses: list[Row]) -> str:
    text = (
        f"In the harness, `{arm['arm']}` hurts the task score, which falls from {arm['baseline']:.2f} "
        f"to {arm['value']:.2f} over {counted(arm['tasks'], 'task')}."
    )
    if losses and losses[0]["agreement"] is not None:
        text += (
            f" It loses most at {losses[0]['site']}, where it agrees {percent(losses[0]['agreement'], 0)} of the time."
        )
    return text
