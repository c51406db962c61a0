"""Saving what a command line says about a study, so that later runs and the sensors do the same."""

from collections.abc import Sequence
from pathlib import Path

from jc_pipeline.core.errors import InputError
from jc_pipeline.harness.experiment import apply_experiment, is_experiment
from jc_pipeline.shadow.actions import use_actions
from jc_pipeline.study.folder import Study


def configure(
    study: Study,
    paths: Sequence[Path],
    candidates: Sequence[str],
    actions: Path | None,
    budget: float | None,
    max_cost: float | None,
) -> list[Path]:
    """Returns the paths that are left to import."""
    if budget is not None and not 0 < budget < 1:
        raise InputError(f"--budget is a share between 0 and 1, such as 0.05 for 5%, not {budget:g}.")
    if max_cost is not None and not max_cost >= 0:
        raise InputError(f"--max-cost is an amount in USD, not {max_cost:g}.")
    experiments = [path for path in paths if is_experiment(path)]
    for experiment in experiments:
        apply_experiment(study, experiment)
    for flag in candidates:
        _add_candidate(study, flag)
    if actions:
        use_actions(study, actions)
    if changes := {name: value for name, value in (("budget", budget), ("max_cost", max_cost)) if value is not None}:
        with study.editing_settings() as document:
            document.update(changes)
    return [path for path in paths if path not in experiments]


def _add_candidate(study: Study, flag: str) -> None:
    from jc_pipeline.models.naming import model_named

    name, settings = model_named(flag, study.settings.candidates, study.root)
    if settings is not study.settings.candidates.get(name):
        study.save_candidate(name, settings)
