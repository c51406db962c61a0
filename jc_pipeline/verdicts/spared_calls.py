"""Which choices must be routed together to spare a call, and each call as one case of all of them.

A *team* is one model's entrants on the choices that share calls. It is fixed by the cases and by how many were
answered, never by what the answers were.
"""

import polars as pl

from jc_pipeline.core.replies.fields import TOOL
from jc_pipeline.verdicts.judged import Judged, among, pair

_IS_ARGUMENT = pl.col("field").str.starts_with("argument:").fill_null(False)


def with_teams(judged: Judged, fewest: int, budget: float) -> pl.DataFrame:
    """The standing entrants, with `team` (its first entrant), `spares` and `needs_reply`.

    `needs_reply` lists the options that mostly come with more than the team gives: arguments, text or other choices.
    """
    entrants = judged.entrants.filter("standing")
    teams = _teams(judged, entrants, fewest)
    entrants = entrants.with_columns(team=pl.col("entrant").replace(teams))
    cases = _with_completeness(judged.cases.join(entrants.select("choice_id", "entrant", "team"), on="choice_id"))
    lacking = (~pl.col("complete")).sum()
    options = (
        cases.drop_nulls("reference")
        .group_by("entrant", "reference")
        .agg(needs_reply=(2 * lacking >= pl.len()) | (lacking > 1 + budget * pl.len()))
        .group_by("entrant")
        .agg(
            spares=~pl.col("needs_reply").all(),
            some_lack=pl.col("needs_reply").any(),
            enough=pl.col("reference").filter(~pl.col("needs_reply")).cast(pl.String),
            seen=pl.col("reference").cast(pl.String),
        )
    )
    whole_call = pl.col("whole_call").fill_null(False)
    every_option = pl.col("options").list.set_union("seen")
    entrants = entrants.join(options, on="entrant", how="left", maintain_order="left").with_columns(
        spares=(pl.col("spares").fill_null(False) | whole_call).any().over("team"),
        needs_reply=pl.when(pl.col("some_lack") & ~whole_call).then(
            every_option.list.set_difference("enough").list.sort()
        ),
    )
    entrants = entrants.drop("some_lack", "enough", "seen")
    return apart(entrants, ~pl.col("spares"))


def apart(entrants: pl.DataFrame, chosen: pl.Expr) -> pl.DataFrame:
    """The chosen entrants spare no call, so each is judged on its own choice."""
    return entrants.with_columns(
        team=pl.when(chosen).then("entrant").otherwise("team"),
        spares=pl.col("spares") & ~chosen,
        needs_reply=pl.when(~chosen).then("needs_reply"),
    )


def _teams(judged: Judged, entrants: pl.DataFrame, fewest: int) -> dict[int, int]:
    """A choice with too few answers to prove anything joins none, so the calls that hold it are not spared."""
    shared = judged.cases.filter(pl.col("call_cases") > 1)
    if shared.is_empty():
        return {}
    answered = judged.rows.filter(~pl.col("failed")).group_by("entrant").len().filter(pl.col("len") >= fewest)
    # A model that writes the whole reply hands an argument over with its tool.
    with_its_tool = pl.col("whole_call") & _IS_ARGUMENT & (pl.col("field") == TOOL).any().over("site", "model")
    able = entrants.filter(~with_its_tool.fill_null(False)).join(answered, on="entrant", how="semi")
    together = shared.join(able.select("choice_id", "model", "entrant"), on="choice_id").group_by("call", "model")
    teams: dict[int, int] = {}
    for members in together.agg(pl.col("entrant").sort())["entrant"].unique().to_list():
        joined = {teams.get(member, member) for member in members}
        teams.update(dict.fromkeys([*members, *(each for each, team in teams.items() if team in joined)], min(joined)))
    return teams


def _with_completeness(cases: pl.DataFrame) -> pl.DataFrame:
    """`complete`: whether the team's choices were all that the main model's reply had to hold."""
    choices = pl.max_horizontal("call_choices", "call_cases")
    own = pl.len().over("team", "call") if (cases["call_cases"] > 1).any() else pl.lit(1)
    return cases.with_columns(complete=(own >= choices) & ~pl.col("needs_rest").fill_null(False))


def as_calls(judged: Judged, entrants: pl.DataFrame) -> pl.DataFrame:
    """The rows of these entrants by team and call, with what the router would make of the whole call.

    `usable`, `turn` and `call_differs` are the call's, and its first row `leads`. `frees` is the share of the call that
    routing the row saves. `at_stake` is false where neither model's answer would have made the call needless,
    or a whole reply was held back.
    """
    rows = judged.every_row.filter(pl.col("entrant").is_in(entrants["entrant"].implode()))
    facts = entrants.select("entrant", "team", "spares", "field")
    rows = rows.hstack(rows.select("entrant").join(facts, on="entrant", maintain_order="left").drop("entrant"))
    rows = rows.with_columns(lacks=among(entrants, "needs_reply"), asked=True, leads=True, share=1.0, known=True)
    shared = pl.col("spares") & (pl.col("call_cases") > 1)
    alone = _with_completeness(rows.filter(~shared))
    if len(alone) < len(rows):
        rows = pl.concat([alone, _together(judged, entrants, rows.filter(shared)).select(alone.columns)])
    else:
        rows = alone
    complete = pl.col("complete") | pl.col("whole_call") | ~pl.col("spares")
    differs = pl.col("disagreed").any().over("team", "call") if len(alone) < len(rows) else pl.col("disagreed")
    rows = rows.with_columns(
        usable=pl.when(~pl.col("lacks") & pl.col("known")).then("usable"),
        call_differs=pl.when(shared).then(differs).otherwise("disagreed") | ~complete,
        frees=pl.col("share") * pl.col("spares") * pl.col("of_call"),
        at_stake=(complete | ~pl.col("lacks")) & pl.col("offered"),
    )
    return rows.drop("field", "lacks", "share", "known", "complete").sort(pair("call", "team"), maintain_order=True)


def _together(judged: Judged, entrants: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    call = ("team", "call")
    cases = judged.cases.join(entrants.filter("spares").select("choice_id", "team"), on="choice_id")
    wanted = _with_completeness(cases).group_by(call).agg(pl.col("complete").all(), members=pl.len())
    tool = pl.col("answer").cast(pl.String).filter(pl.col("field") == TOOL).first().over(call)
    of_another_tool = _IS_ARGUMENT & ~pl.col("field").str.starts_with("argument:" + tool + ".")
    rows = rows.join(wanted, on=call, maintain_order="left").with_columns(asked=~of_another_tool.fill_null(False))
    asked, usable = pl.col("asked"), pl.col("usable").filter("asked")
    return rows.with_columns(
        usable=pl.when(usable.null_count() == 0).then(usable.min()).over(call),
        turn=pl.col("turn").max().over(call),
        lacks=(pl.col("lacks") | ~asked).all().over(call),
        leads=pl.struct(call).is_first_distinct(),
        share=asked / asked.sum().over(call),
        # With an answer missing, the call is taken to be routed only where that counts against the team.
        known=(pl.len().over(call) >= pl.col("members")) | pl.col("disagreed").any().over(call),
    )
