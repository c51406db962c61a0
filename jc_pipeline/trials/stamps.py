"""The `asked` column: a digest of all that a stored answer depends on, which tells when to ask again.

Each function lists the digests that stand. The first is the one to store. The rest are as release 0.1.0 wrote them.
"""

from typing import Any

import polars as pl
from xxhash import xxh3_128_hexdigest

from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import Question
from jc_pipeline.models.settings import ModelSettings

IS_CURRENT = pl.col("stamps").list.contains(pl.col("asked")).fill_null(False)


def stated_forms(settings: ModelSettings) -> list[dict[str, Any]]:
    whole = settings.model_dump(exclude_defaults=True)
    return [whole] if whole == settings.result_settings else [settings.result_settings, whole]


def menu_stamps(settings: ModelSettings, questions: dict[str, Question]) -> pl.Expr:
    """For rows of CASES. Polars' own hash is only read, since it may change with any version of Polars."""

    def request(stated: dict[str, Any]) -> pl.Expr:
        wordings = {choice_id: digest(question, stated) for choice_id, question in questions.items()}
        parts = (pl.col("choice_id").replace_strict(wordings, default=None), "state", pl.col("options").list.join("\n"))
        return pl.concat_str(*parts, separator="\0", ignore_nulls=True)

    forms = [request(stated) for stated in stated_forms(settings)]
    stable = forms[0].cast(pl.Binary).map_batches(_digests, pl.String, is_elementwise=True)
    return pl.concat_list(stable, *(form.hash().cast(pl.String) for form in forms)).alias("stamps")


def reply_stamps(settings: ModelSettings, site: list[Any]) -> list[str]:
    """For a whole call at a site with these choices. A change has its replies read again, from the cache."""
    return [digest(site, stated) for stated in stated_forms(settings)]


def _digests(texts: pl.Series) -> pl.Series:
    return pl.Series([xxh3_128_hexdigest(text) for text in texts.to_list()], dtype=pl.String)
