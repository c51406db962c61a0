"""What a candidate that writes the whole reply takes, or would take, in words."""

import polars as pl

from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.choices.review.reviewed import choices_by_site
from jc_pipeline.choices.review.whole_calls import NO_SCHEMAS
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.figures import percent
from jc_pipeline.core.options import JOINER
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.student import PILOTS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.verdicts import ROUTES
from jc_pipeline.verdicts.entrants import VERSION

_SHOWN = 6
_ROOM = 0.7  # of the budget. A rate that is any closer to it takes very many tasks to prove


class WholeCalls:
    def __init__(self, study: Study) -> None:
        self._study, self._sites = study, choices_by_site(study)
        self._choices = {choice.id: choice for site in self._sites.values() for choice in site}
        wholes = ((found.choice.site, found.whole) for found in load_inventory(study).found)
        self._lack_schemas = {site for site, whole in wholes if whole and whole.lacks_schemas}

    def is_part_of_another(self, verdict: Row) -> bool:
        """Such as an argument, which is judged with the choice of tool."""
        choice = self._choices.get(verdict["choice_id"])
        if not choice or choice.written_by or verdict["cases"]:
            return False
        return any(other.approved and other.written_by for other in self._sites[choice.site])

    def remarks(self, verdict: Row, redact: bool) -> str:
        if not (verdict["whole_call"] and (choice := self._choices.get(verdict["choice_id"]))):
            return ""
        taken, said = self._taken(verdict), []
        if verdict["verdict"] == "swap":
            said.append(f"It writes whole replies, which spares {percent(verdict['calls_saved'], 0)} of the calls.")
        elif len(taken):
            differed = int(taken["differs"].sum())
            said.append(
                f"Without waiting for proof, {verdict['model']} would take "
                f"{percent(len(taken) / verdict['cases'], 0)} of the calls in the test. It differed on "
                f"{differed:,} of those {len(taken):,} ({percent(differed / len(taken))})."
            )
        if len(taken) and not redact:
            counts = taken.group_by("answer").agg(pl.len(), pl.col("differs").sum())
            tools = counts.sort("len", "answer", descending=[True, False]).rows()
            shown = ", ".join(f"{name} {wrong:,} of {count:,}" for name, count, wrong in tools[:_SHOWN])
            more = f" ({len(tools) - _SHOWN:,} more are not listed)" if len(tools) > _SHOWN else ""
            said.append(f"Replies that differed in the test: {shown}{more}.")
        prose = sorted({name for other in self._sites[choice.site] for name in other.prose})
        if prose and not self._is_student(verdict):
            said.append(f"Its wording of {', '.join(prose)} is not judged.")
        return " ".join(said)

    def facts(self, verdict: Row) -> Row:
        """They overrule the choice's own, for `next_step`."""
        if not (choice := self._choices.get(verdict["choice_id"])):
            return {}
        facts: Row = {"whole_call_step": self._step(choice)}
        if verdict["whole_call"] and verdict["verdict"] == "swap" and self._is_student(verdict):
            called = {name for answer in self._taken(verdict)["answer"] for name in answer.split(JOINER)}
            facts |= {"writes": False} if called <= set(choice.look_ups) else {}
        return facts

    def _step(self, choice: Choice) -> str | None:
        if choice.site in self._lack_schemas:
            return f"list tools under `look_ups` or `writes_allowed` for the student, as {NO_SCHEMAS}"
        return "try a chat model with `--candidate NAME=URL`" if "chat" in choice.written_by else None

    def _is_student(self, verdict: Row) -> bool:
        model = self._study.settings.tested.get(verdict["model"])
        return bool(model and model.fitted)

    def _taken(self, verdict: Row) -> pl.DataFrame:
        """Without a swap, only a student has other tasks to set a threshold on."""
        tables, own = self._study.tables, {key: verdict[key] for key in VERSION}
        if verdict["verdict"] == "swap":
            routes = tables.scan(ROUTES).filter("routed", choice_id=verdict["choice_id"])
            return routes.select("answer", differs="disagreed").collect()
        pilot = tables.scan(PILOTS).filter(**own).drop_nulls("confidence").sort("confidence", descending=True)
        within = pl.col("disagreed").cum_sum() <= _ROOM * verdict["budget"] * pl.int_range(1, pl.len() + 1)
        least = pilot.filter(within).select(pl.col("confidence").min()).collect().item()
        offered = tables.scan(ANSWERS).filter(pl.col("held_back").is_null(), pl.col("error").is_null(), **own)
        never = pl.col("answer").is_in(verdict["never_route"] or [])
        taken = offered.filter(pl.col("confidence") >= pl.lit(least, pl.Float64), ~never)
        return taken.select("answer", "differs").collect()
