"""Places every call of a site in a version. Each version that is still in use becomes a site of its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import msgspec
import numpy as np
import polars as pl

from jc_pipeline.choices.inventory import Site
from jc_pipeline.choices.sites.call_table import CallReader, drawn
from jc_pipeline.choices.sites.grouping import Group
from jc_pipeline.choices.sites.learning_templates import STRAYS, share_admitted
from jc_pipeline.choices.sites.sample import Call, is_logged_late
from jc_pipeline.choices.sites.telling_versions import ENOUGH_TASKS, Version, difference, tell_versions
from jc_pipeline.core.digest import digest
from jc_pipeline.core.templates import Template, is_same_model, split
from jc_pipeline.stats.succession import still_in_use
from jc_pipeline.study.schemas.table import Row

_SETTLED_TASKS = 20
_LATEST = 40  # calls that are read besides the random ones, so that a change of this morning shows
_WHOLE_TASKS, _CALLS_OF_EACH = 10, 6
_COMPARED, _ALIKE = 40, 0.5  # calls, and the share of their fixed words


@dataclass
class CurrentVersion:
    site: Site
    calls: pl.DataFrame  # with `current`, which is false for the calls of earlier versions that it took over from
    history: list[Row]  # rows of VERSIONS, without the site's name


def with_successors_joined(groups: list[Group], read: CallReader) -> list[Group]:
    """A prompt that was rewritten looks like a new site, which began just as an old one ended."""
    outlines = [_Outline(group, read) for group in groups]
    joined: dict[int, _Outline] = {}
    for number in np.argsort([outline.when[0] for outline in outlines]).tolist():
        later = outlines[number]
        for place, earlier in joined.items():
            if earlier.group.hint == later.group.hint and later.follows(earlier):
                calls = pl.concat([earlier.group.calls, later.group.calls])
                joined[place] = _Outline(replace(earlier.group, calls=calls), read)
                break
        else:
            joined[number] = later
    return [joined[number].group for number in sorted(joined)]


class _Outline:
    """What is compared of a group, worked out once however many others it is compared with."""

    def __init__(self, group: Group, read: CallReader) -> None:
        self.group, self._read = group, read
        self.when = np.sort(group.calls["when"].to_numpy())

    @cached_property
    def tasks(self) -> int:
        return self.group.calls["task_id"].n_unique()

    @cached_property
    def words_and_answers(self) -> tuple[set[str], set[str | None]]:
        calls = self._read(drawn(self.group.calls, _COMPARED))
        words = set.intersection(*(set(re.findall(r"\w+", call.prompt.lower())) for call in calls))
        replied = ((call.reply.tool_calls, call.said) for call in calls if call.reply)
        return words, {tools[0].name if tools else said for tools, said in replied}

    def follows(self, earlier: "_Outline") -> bool:
        overlap = len(earlier.when) - np.searchsorted(earlier.when, self.when[0], side="right")
        if overlap > 0.1 * min(len(earlier.when), len(self.when)) or earlier.tasks < _SETTLED_TASKS or self.tasks < 2:
            return False
        if self.group.declared:
            return True
        (before, said), (after, says) = earlier.words_and_answers, self.words_and_answers
        # With nothing to name the site, it must also answer as it did.
        return len(before & after) > _ALIKE * max(len(before), len(after)) and not said.isdisjoint(says)


def current_versions(
    group: Group, known: Sequence[Site], variables: Sequence[str], read: CallReader
) -> tuple[list[CurrentVersion], CallReader]:
    """The busiest comes first. Also returns the reader that suits the site. `known` is what it had before."""
    rows = _sample(group.calls)
    if logged_late := is_logged_late(read(rows)):
        read = CallReader(read.study, logged_late)
    sample = read(rows)
    versions = tell_versions([call for call in sample if call.complete] or sample, variables)
    sites = [_site(version, versions, known, variables, logged_late) for version in versions]
    templates = [site.template for site in sites]
    calls = group.calls.with_columns(version=_version_of_each(group.calls, templates, read))

    order = calls.select("when", "task_id", "version").drop_nulls("version").sort("when")
    in_use = still_in_use(order.unique(["task_id", "version"], maintain_order=True)["version"].to_numpy()) or [0]
    began = order.filter(pl.col("version").is_in(in_use))["when"].min() or 0
    # A call that fits no version is one that the router would pass on, unless it was made before these began.
    stray = pl.when(pl.col("when") >= began).then(in_use[0]).otherwise(-1 if len(sites) > len(in_use) else in_use[0])
    calls = calls.with_columns(pl.col("version").fill_null(stray)).with_columns(current=pl.col("version").is_in(in_use))
    history = _history(calls, templates)
    ended = [number for number in history if number not in in_use]
    current = [CurrentVersion(sites[number], calls.filter(version=number), [history[number]]) for number in in_use]
    current[0] = CurrentVersion(
        msgspec.structs.replace(current[0].site, earlier=tuple(templates[number] for number in sorted(ended))),
        calls if len(in_use) == 1 else calls.filter(~pl.col("version").is_in(in_use[1:])),
        [history[number] for number in (*ended, in_use[0])],
    )
    return current, read


def since_drift(calls: pl.DataFrame, at: float | None) -> pl.DataFrame:
    """A main model that the audit found to answer differently is a new version, though its requests are the same."""
    if at is None:
        return calls
    return calls.with_columns(pl.col("current") & (pl.col("started_at").dt.epoch("us") >= at * 1e6).fill_null(False))


def _sample(calls: pl.DataFrame) -> pl.DataFrame:
    """In order of time. Whole tasks show what changes from turn to turn, which is input and no version."""
    random = drawn(calls)
    if len(random) == len(calls):
        return calls.sort("when")
    tasks = random["task_id"].unique(maintain_order=True).head(_WHOLE_TASKS)
    whole = calls.filter(pl.col("task_id").is_in(tasks.implode())).sort("when")
    whole = whole.filter(pl.int_range(pl.len()).over("task_id") < _CALLS_OF_EACH)
    latest = calls[calls["when"].arg_sort().tail(_CALLS_OF_EACH * _LATEST)]
    latest = latest.filter(pl.col("task_id").is_first_distinct()).tail(_LATEST)
    return pl.concat([random, whole, latest]).unique("step_id").sort("when")


def _site(
    version: Version, versions: list[Version], known: Sequence[Site], variables: Sequence[str], logged_late: bool
) -> Site:
    """A settled template is kept while it serves as well as a new one, which would change every state and answer."""
    template, calls = version
    others: list[Call] = [call for other in versions if other is not version for call in other[1]]
    settled = len({call.task_id for call in calls}) >= _SETTLED_TASKS
    for site in known:
        if (
            site.settled
            and site.variables == tuple(variables)
            and share_admitted(site.template, calls) >= min(1 - STRAYS, share_admitted(template, calls))
            and share_admitted(site.template, others) <= share_admitted(template, others)
        ):
            template, settled = site.template, True
            break
    template = msgspec.structs.replace(template, logged_late=logged_late)
    return Site(template=template, settled=settled, variables=tuple(variables))


def _version_of_each(calls: pl.DataFrame, templates: list[Template], read: CallReader) -> pl.Series:
    if len(templates) == 1 or calls["task_id"].n_unique() < ENOUGH_TASKS:
        return pl.Series(np.zeros(len(calls), np.int64))

    # Reading calls is slow, so it is left to those whose model is in several versions.
    models = calls["model"].cast(pl.String).fill_null("")
    fitting = {
        model: [n for n, template in enumerate(templates) if is_same_model(model, template.models)]
        for model in models.unique()
    }

    sole = {model: numbers[0] for model, numbers in fitting.items() if len(numbers) == 1}
    unclear = models.is_in([model for model, numbers in fitting.items() if len(numbers) > 1])
    versions = models.replace_strict(sole, default=None, return_dtype=pl.Int64)
    if unclear.any():
        place_of = partial(_first_admitting, templates, fitting)
        versions.scatter(unclear.arg_true(), read.placed(calls.filter(unclear), digest(templates), place_of))
    return versions


def _first_admitting(templates: list[Template], fitting: dict[str, list[int]], call: Call) -> int | None:
    for number in fitting.get(call.request.model or "", range(len(templates))):
        if split(templates[number], call.request) is not None:
            return number
    return None


def _history(calls: pl.DataFrame, templates: list[Template]) -> dict[int, Row]:
    """A row for each version, oldest first, and how it differs from the one before."""
    spans = calls.group_by("version").agg(
        pl.col("when").min(),
        pl.col("current").first(),
        first_at=pl.col("started_at").min(),
        last_at=pl.col("started_at").max(),
        calls=pl.len(),
    )
    history: dict[int, Row] = {}
    before = None
    for row in spans.filter(pl.col("version") >= 0).sort("when").iter_rows(named=True):
        template = templates[row["version"]]
        history[row["version"]] = row | {
            "number": len(history) + 1,
            "model": max(template.models, key=len, default=None),
            "change": before and difference(before, template),
        }
        before = template
    return history
