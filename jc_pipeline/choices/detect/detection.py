"""From imported steps to sites and choices, with no model."""

from dataclasses import dataclass, field
from importlib.metadata import version

import msgspec
import polars as pl

from jc_pipeline.choices.detect.evidence import ranked, with_evidence
from jc_pipeline.choices.detect.proposals import SiteReader
from jc_pipeline.choices.inventory import Found, Inventory, Site, load_inventory, place, save_inventory
from jc_pipeline.choices.review.merging import merge_review
from jc_pipeline.choices.review.reviewed import reviewed_choices, sync_choices
from jc_pipeline.choices.sites.call_table import CallReader, call_table, drawn
from jc_pipeline.choices.sites.grouping import Group, group_calls, name_groups
from jc_pipeline.choices.sites.hints import with_hints
from jc_pipeline.choices.sites.learning_templates import learn_template, still_fits
from jc_pipeline.choices.sites.sample import Call, is_logged_late
from jc_pipeline.choices.sites.split_by_template import carved
from jc_pipeline.core.digest import digest
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS

_SETTLED_TASKS = 20
_WITNESSES = 15
_PER_TOOL = 30
_MOST_TOOLS = 60


@dataclass
class DetectionSummary:
    sites: int
    choices: int
    waiting: int  # for a reviewer
    unclear: int  # fields that a judge could rule on
    notes: list[str] = field(default_factory=list)


def detect_choices(study: Study) -> DetectionSummary:
    """Names the site of each step, and brings choices.yaml and the choices table up to date."""
    with study.locked():
        before = load_inventory(study)
        return settle(study, before, _detect(study, before) if is_behind(study) else before)


def is_behind(study: Study) -> bool:
    return load_inventory(study).stamp != _stamp(study)


def settle(study: Study, before: Inventory, now: Inventory) -> DetectionSummary:
    # The file comes first: after a crash between the two, an approval is withdrawn twice rather than never.
    notes = merge_review(study, before, now) if now.sites or study.choices_file.exists() else []
    save_inventory(study, now)
    sync_choices(study)
    choices = reviewed_choices(study).values()
    waiting = sum(choice.approved is None for choice in choices)
    return DetectionSummary(len(now.sites), len(choices), waiting, len(now.unclear()), notes)


def _stamp(study: Study) -> str:
    return digest(version("jc-pipeline"), study.tables.stamp(STEPS))


def _detect(study: Study, before: Inventory) -> Inventory:
    now = Inventory(rulings=before.rulings)
    if study.tables.files(STEPS):
        calls = with_hints(call_table(study), study.tables.scan(STEPS)).with_row_index("row")
        groups = [part for group in group_calls(calls, CallReader(study)) for part in carved(group, CallReader(study))]
        name_groups(groups, before.sites)
        finds: list[Found] = []
        for group in groups:
            now.sites[group.name], found = _read_site(group, before, CallReader(study))
            finds += found
        now.found = ranked(finds, now)
        _name_steps(study, groups, len(calls))
    now.stamp = _stamp(study)
    return now


def _read_site(group: Group, before: Inventory, read: CallReader) -> tuple[Site, list[Found]]:
    sample = read(drawn(group.calls))
    if logged_late := is_logged_late(sample):
        read = CallReader(read.study, logged_late)
        sample = read(drawn(group.calls))
    site = _described(group, sample, before.sites.get(group.name), logged_late)
    known = {place(found.choice.site, found.choice.field): found.choice for found in before.found}
    reader = SiteReader(
        name=group.name,
        site=site,
        calls=[call for call in sample if call.reply],
        tool_calls=[call for call in read(_sample_with_tools(group.calls)) if call.reply and call.reply.tool_calls],
        more_calls=lambda size: read(drawn(group.calls, size)),
        known=known,
    )
    return site, with_evidence(list(reader.finds()), reader)


def _sample_with_tools(calls: pl.DataFrame) -> pl.DataFrame:
    """The sample, and some calls of every tool: a refund may be one call in a thousand."""
    picks = calls.select("reply_tools", "rank").with_row_index().drop_nulls("reply_tools")
    by_pick = picks.group_by("reply_tools").agg(pl.col("index").bottom_k_by("rank", _PER_TOOL), size=pl.len())
    extra = by_pick.sort("size", "reply_tools", descending=True).head(_MOST_TOOLS)["index"].explode()
    return pl.concat([drawn(calls), calls[extra].sort("rank")]).unique("step_id", maintain_order=True)


def _described(group: Group, sample: list[Call], earlier: Site | None, logged_late: bool) -> Site:
    """A settled template is kept while it fits, because a new one changes every state and so every answer."""
    whole = [call for call in sample if call.complete]
    requests = [call.request for call in whole or sample]
    tasks = len({call.task_id for call in whole or sample})
    if earlier and earlier.settled and still_fits(earlier.template, requests):
        site = earlier
    else:
        site = Site(template=learn_template(requests, tasks), settled=tasks >= _SETTLED_TASKS)
    tool_uses: dict[str, int] = {}
    for names, count in group.calls["reply_tools"].drop_nulls().value_counts().iter_rows():
        for name in set(names.split("\n")):
            tool_uses[name] = tool_uses.get(name, 0) + count
    answered = group.calls["shape"].count()
    return msgspec.structs.replace(
        site,
        template=msgspec.structs.replace(site.template, logged_late=logged_late),
        named_by_prompt=group.named_by_prompt,
        witnesses=tuple(call.step_id for call in sample[:_WITNESSES]),
        answered=answered,
        without_tools=answered - group.calls["reply_tools"].count(),
        tool_uses=dict(sorted(tool_uses.items())),
    )


def _name_steps(study: Study, groups: list[Group], calls: int) -> None:
    numbers = pl.zeros(calls, pl.UInt32, eager=True)
    for number, group in enumerate(groups):
        numbers.scatter(group.calls["row"], number)
    names = pl.Series("site", [group.name for group in groups], pl.Categorical).gather(numbers)
    steps = study.tables.scan(STEPS)
    named = steps.select(pl.col("site").cast(pl.Categorical), is_call=pl.col("kind") == "llm").collect(
        engine="streaming"
    )
    places = named["is_call"].arg_true()
    if not named["site"].gather(places).equals(names):
        sites = named["site"].scatter(places, names).to_frame().lazy()
        study.tables.write(STEPS, pl.concat([steps.drop("site"), sites], how="horizontal"))
