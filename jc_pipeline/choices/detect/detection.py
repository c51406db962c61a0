"""From imported steps to sites and choices, with no model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version

import msgspec
import polars as pl

from jc_pipeline.choices.detect.evidence import ranked, with_evidence
from jc_pipeline.choices.detect.misreads import misread_notes
from jc_pipeline.choices.detect.proposals import SiteReader
from jc_pipeline.choices.detect.whole_calls import with_whole_call
from jc_pipeline.choices.inventory import Found, Inventory, Site, load_inventory, place, save_inventory
from jc_pipeline.choices.review.file import read_entries
from jc_pipeline.choices.review.merging import merge_review
from jc_pipeline.choices.review.reviewed import reviewed_choices, sync_choices
from jc_pipeline.choices.since_export.drawn_calls import with_drawn_calls_joined
from jc_pipeline.choices.since_export.last_export import LastExport
from jc_pipeline.choices.since_export.setting_aside import set_routed_tasks_aside
from jc_pipeline.choices.sites.call_table import SAMPLE, CallReader, call_table, drawn
from jc_pipeline.choices.sites.grouping import Group, group_calls, name_groups
from jc_pipeline.choices.sites.hints import with_hints
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.choices.sites.split_by_template import split_by_template
from jc_pipeline.choices.sites.versions import CurrentVersion, current_versions, since_drift, with_successors_joined
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.digest import digest
from jc_pipeline.router.policy import POLICY_FILE
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import VERSIONS
from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS
from jc_pipeline.study.store import frame_of
from jc_pipeline.study.trial_folders import drifted_at

_FORMAT = 2
_PART = "choices"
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
    misreads = misread_notes(now)
    notes += misreads + now.set_aside
    rows = [{"source": study.choices_file.name, "message": message} for message in misreads]
    rows += [{"source": POLICY_FILE, "message": message} for message in now.set_aside]
    if rows != study.tables.read(PROBLEMS, _PART).drop("line").to_dicts():
        study.tables.write(PROBLEMS, frame_of(PROBLEMS, rows), _PART)
    save_inventory(study, now)
    sync_choices(study)
    choices = reviewed_choices(study).values()
    waiting = sum(choice.approved is None for choice in choices)
    return DetectionSummary(len(now.sites), len(choices), waiting, len(now.unclear()) - len(misreads), notes)


def _stamp(study: Study) -> str:
    live = *drifted_at(study).items(), *filter(None, [LastExport(study).stamp])
    return digest(version("jc-pipeline"), _FORMAT, study.tables.stamp(STEPS), _variables(study), *live)


def _variables(study: Study) -> dict[str, list[str]]:
    """What the reviewer marked, by site."""
    marked: dict[str, list[str]] = {}
    for entry in read_entries(study).values():
        if entry.variables:
            marked[entry.site] = sorted({*marked.get(entry.site, ()), *entry.variables})
    return marked


def _detect(study: Study, before: Inventory) -> Inventory:
    now = Inventory(format=_FORMAT, rulings=before.rulings, whole_states=before.whole_states)
    if study.tables.files(STEPS):
        calls = with_hints(call_table(study), study.tables.scan(STEPS)).with_row_index("row")
        groups = group_calls(calls, CallReader(study))
        groups = [part for group in groups for part in split_by_template(group, CallReader(study))]
        groups = with_drawn_calls_joined(groups, before.sites, CallReader(study))
        groups = with_successors_joined(groups, CallReader(study))
        name_groups(groups, before.sites)
        finds: list[Found] = []
        versions: dict[str, CurrentVersion] = {}
        for group in groups:
            for name, current, read in _named_versions(study, group, before):
                versions[name] = current
                now.sites[name], found = _read_site(name, current, before, read)
                finds += found
                current.calls = since_drift(current.calls, drifted_at(study).get(name))
        now.found = ranked(finds, now)
        _name_steps(study, versions, len(calls))
        now.set_aside = set_routed_tasks_aside(study)
        history = (row | {"origin": ORIGIN, "site": name} for name, each in versions.items() for row in each.history)
        study.tables.write(VERSIONS, frame_of(VERSIONS, history), ORIGIN)
    now.stamp = _stamp(study)
    return now


def _named_versions(study: Study, group: Group, before: Inventory) -> Iterator[tuple[str, CurrentVersion, CallReader]]:
    """A version keeps the name that it had. A new one that runs beside another is named after its model or number."""
    known = {name: site for name, site in before.sites.items() if group.name in (name, site.beside)}
    variables = sorted({text for name, texts in _variables(study).items() if name in known for text in texts})
    kept = list(known.values()) if before.format == _FORMAT else []  # older templates check less of a request
    versions, read = current_versions(group, kept, variables, CallReader(study))
    names = {
        number: name
        for name, site in known.items()
        for number, current in enumerate(versions)
        if len(versions) > 1 and site.template == current.site.template
    }
    models = [current.history[-1]["model"] for current in versions]
    for number, current in enumerate(versions):
        latest = current.history[-1]
        label = latest["model"] if models.count(latest["model"]) == 1 else None
        free = (group.name, f"{group.name} ({label})" if label else None, f"{group.name} (version {latest['number']})")
        name = names.setdefault(number, next(each for each in free if each and each not in names.values()))
        beside = None if name == group.name else group.name
        current.site = msgspec.structs.replace(current.site, beside=beside, named_by_prompt=group.named_by_prompt)
        yield name, current, read


def _read_site(name: str, version: CurrentVersion, before: Inventory, read: CallReader) -> tuple[Site, list[Found]]:
    """A version that is too new to show its choices by itself is read together with those before it."""
    known = {place(found.choice.site, found.choice.field): found.choice for found in before.found}
    own = version.calls if version.calls["current"].all() else version.calls.filter("current")
    for calls in (own, version.calls):
        sample = read(drawn(calls))
        site = _described(version.site, calls, sample)
        reader = SiteReader(
            name=name,
            site=site,
            calls=[call for call in sample if call.reply],
            tool_calls=[call for call in read(_sample_with_tools(calls)) if call.reply and call.reply.tool_calls],
            more_calls=partial(_read_sample, read, calls),
            known=known,
        )
        finds = with_evidence(with_whole_call(list(reader.finds()), reader), reader)
        if len(calls) >= min(SAMPLE, len(version.calls)) or any(found.doubt is None for found in finds):
            break
    return site, finds


def _read_sample(read: CallReader, calls: pl.DataFrame, size: int) -> list[Call]:
    return read(drawn(calls, size))


def _sample_with_tools(calls: pl.DataFrame) -> pl.DataFrame:
    """The sample, and some calls of every tool: a refund may be one call in a thousand."""
    picks = calls.select("reply_tools", "rank").with_row_index().drop_nulls("reply_tools")
    by_pick = picks.group_by("reply_tools").agg(pl.col("index").bottom_k_by("rank", _PER_TOOL), size=pl.len())
    extra = by_pick.sort("size", "reply_tools", descending=True).head(_MOST_TOOLS)["index"].explode()
    return pl.concat([drawn(calls), calls[extra].sort("rank")]).unique("step_id", maintain_order=True)


def _described(site: Site, calls: pl.DataFrame, sample: list[Call]) -> Site:
    tool_uses: dict[str, int] = {}
    for names, count in calls["reply_tools"].drop_nulls().value_counts().iter_rows():
        for name in set(names.split("\n")):
            tool_uses[name] = tool_uses.get(name, 0) + count
    answered = calls["shape"].count()
    return msgspec.structs.replace(
        site,
        witnesses=() if site.beside else tuple(call.step_id for call in sample[:_WITNESSES]),
        answered=answered,
        without_tools=answered - calls["reply_tools"].count(),
        tool_uses=dict(sorted(tool_uses.items())),
    )


def _name_steps(study: Study, versions: dict[str, CurrentVersion], calls: int) -> None:
    numbers, current = pl.zeros(calls, pl.UInt32, eager=True), pl.repeat(True, calls, eager=True).alias("current")
    for number, each in enumerate(versions.values()):
        numbers.scatter(each.calls["row"], number)
        current.scatter(each.calls["row"], each.calls["current"])
    found = pl.DataFrame([pl.Series("site", list(versions), pl.Categorical).gather(numbers), current])
    steps = study.tables.scan(STEPS)
    named = steps.select(pl.col("site").cast(pl.Categorical), "current", is_call=pl.col("kind") == "llm")
    stored = named.collect(engine="streaming")
    places = stored["is_call"].arg_true()
    if not stored.select(found.columns)[places].equals(found):
        columns = pl.DataFrame([stored[column.name].scatter(places, column) for column in found]).lazy()
        study.tables.write(STEPS, pl.concat([steps.drop(found.columns), columns], how="horizontal"))
