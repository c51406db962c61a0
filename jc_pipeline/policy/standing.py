"""`live.export_to`: exporting on the user's standing word."""

from pathlib import Path

from jc_pipeline.core.paths import located
from jc_pipeline.policy.exporting import current_policy, export_policy
from jc_pipeline.router.policy import POLICY_FILE, Policy
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS

_WORTH_A_NEW_AUDIT = 0.05  # a change in the share of a choice's cases that is routed


def export_if_due(study: Study) -> Path | None:
    """A mere refit is not exported: each new rule starts its audit and the live trial afresh."""
    if not (study.settings.live.export_to and study.tables.count(RECOMMENDATIONS)):
        return None
    folder, (now, _notes) = located(study.root, study.settings.live.export_to), current_policy(study)
    before = Policy.read(folder) if (folder / POLICY_FILE).exists() else Policy()
    if _terms(now) == _terms(before) and all(
        abs(rule.proof.coverage - before.rules[name].proof.coverage) < _WORTH_A_NEW_AUDIT
        for name, rule in now.rules.items()
    ):
        return None
    return export_policy(study, folder).folder


def _terms(policy: Policy) -> dict[str, object]:
    return {
        name: (
            *(policy.choices.get(name), rule.question, rule.together, rule.never_route, rule.drifted_at),
            *(rule.model, rule.settings["api"] == "student" or rule.model_version),
            *(rule.proof.budget, rule.proof.budget_of, rule.proof.level),
        )
        for name, rule in policy.rules.items()
    }
