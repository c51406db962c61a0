"""What the user had asked for when a verdict was computed, so that a later edit shows it to be out of date."""

import polars as pl

from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.core.digest import digest
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.verdicts import TERMS

_PROMISE = {"budget", "budget_of", "level", "cases_per_task"}


def with_terms(study: Study, recommendations: pl.DataFrame) -> pl.DataFrame:
    """Each row's choice and model, with a digest of what study.yaml and choices.yaml say of them now."""
    promise, choices = study.settings.model_dump(include=_PROMISE), reviewed_choices(study)
    models = {name: model.result_settings for name, model in study.settings.tested.items()}
    named = recommendations.select("choice_id", "model")
    terms = [digest(promise, choices.get(choice_id), models.get(model)) for choice_id, model in named.iter_rows()]
    return named.with_columns(terms=pl.Series(terms, dtype=pl.String))


def outdated_choices(study: Study) -> list[str]:
    then = study.tables.read(TERMS)
    if then.is_empty():
        return []
    return then.filter(then["terms"] != with_terms(study, then)["terms"])["choice_id"].to_list()
