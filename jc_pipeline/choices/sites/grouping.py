"""Groups model calls into sites. A hint is split where its calls have unlike system prompts, tools or schemas."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from jc_pipeline.choices.inventory import Site
from jc_pipeline.choices.sites.call_table import CallReader
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.replies.declared import declared_fields
from jc_pipeline.core.templates import system_and_turns
from jc_pipeline.traces.joining.tree import first_rows, reorder

_PREFIX = 40
_FEW = 300  # with more values than this, a feature varies by call and only its common values tell sites apart
_DANGLING = re.compile(r"(?: (?:an?|the|to|of|is|are|and|or|if|as|in|for|with|about|this|you|your))+$", re.IGNORECASE)
_ROLE = re.compile(
    r"(?:you are|you're|act as) (?:an? |the )?(.+?)(?: (?:that|who|for|with|at|in|of) |[.,:;!\n]|$)", re.IGNORECASE
)


@dataclass
class Group:
    hint: str | None
    declared: bool
    calls: pl.DataFrame
    marker: str | None = None  # the sentence that set it apart from the rest of its hint
    name: str = ""
    named_by_prompt: bool = False


@dataclass
class _Leaf:
    """Calls that are alike in every cheap feature, with one of them read in full."""

    numbers: list[int]
    call: Call
    shape: int | None
    hinted: bool
    variable: bool  # its system prompt holds some of the input
    kin: list["_Leaf"] = field(default_factory=list)

    @cached_property
    def system(self) -> str:
        messages = self.call.request.messages
        return system_and_turns(self.call.request)[0] or "".join(m.content for m in messages[:1] if m.role == "system")

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"[^\W\d]+", self.system.lower()))

    @cached_property
    def tools(self) -> set[str]:
        return {tool.name for tool in self.call.request.tools}

    @cached_property
    def keys(self) -> set[str]:
        return {name for name in declared_fields(self.call.request) if name.startswith("json:")}


def group_calls(calls: pl.DataFrame, read: CallReader) -> list[Group]:
    """The table is sorted in place, so that a group can be a slice of it and not a copy."""
    firsts = first_rows(calls.select(pl.struct("hint", "declared").hash()).to_series()).alias("first")
    order = firsts.to_frame().select(pl.arg_sort_by("first", maintain_order=True)).to_series()
    reorder(calls, order)
    groups, start = [], 0
    for size in firsts.gather(order).rle().struct.field("len"):
        rows, start = calls.slice(start, size), start + size
        hint, declared = rows["hint"][0], rows["declared"][0]
        rows = rows.with_columns(leaf=_leaf_numbers(rows))
        sites = _merged(_leaves(rows, read), declared) if rows["leaf"].n_unique() > 1 else []
        parts = [rows.filter(pl.col("leaf").is_in(numbers)) for numbers in sites] if len(sites) > 1 else [rows]
        groups += [Group(hint, declared, part.drop("leaf")) for part in parts]
    return groups


def _leaf_numbers(rows: pl.DataFrame) -> pl.Series:
    system = rows.select(pl.when("has_system").then("prompt_head")).to_series()
    opening = _if_common(system)
    if opening.null_count() > system.null_count():
        opening = opening.fill_null(_if_common(system.str.head(_PREFIX)))
    flags = (rows[name].is_null() for name in ("tools", "schema_key", "prompt_head"))
    features = (opening, _if_common(rows["tools"]), _if_common(rows["schema_key"]), rows["has_system"], *flags)
    return pl.DataFrame({str(index): feature for index, feature in enumerate(features)}).hash_rows()


def _if_common(values: pl.Series) -> pl.Series:
    """The hashes of the values, with null for those that are rare among many."""
    if not values.count():
        return values
    hashes = (
        values.cast(pl.String).hash().zip_with(values.is_not_null(), pl.Series([None], dtype=pl.UInt64)).alias("hash")
    )
    if hashes.n_unique() <= _FEW:
        return hashes
    counts = hashes.value_counts()
    common = counts.filter(pl.col("count") >= max(3, len(values) / 5000)).top_k(_FEW, by=["count", "hash"])["hash"]
    return hashes.zip_with(hashes.is_in(common.implode()).fill_null(False), pl.Series([None], dtype=pl.UInt64))


def _leaves(rows: pl.DataFrame, read: CallReader) -> list[_Leaf]:
    summary = (
        rows.with_row_index()
        .group_by("leaf")
        .agg(
            pl.col("index").get(pl.col("rank").arg_min()),
            size=pl.len(),
            shape=pl.col("shape").drop_nulls().mode().min(),
            variable=(pl.col("task_id").head(200).n_unique() <= 2) | (pl.col("prompt_head").head(200).n_unique() > 1),
        )
        .sort("size", "index", descending=[True, False])
    )
    calls = {call.step_id: call for call in read(rows[summary["index"]])}
    return [
        _Leaf([number], calls[rows["step_id"][index]], shape, rows["hint"][0] is not None, variable)
        for number, index, _size, shape, variable in summary.iter_rows()
    ]


def _merged(leaves: list[_Leaf], declared: bool) -> list[list[int]]:
    sites: list[_Leaf] = []
    for leaf in leaves:
        site = next(
            (site for site in sites if any(_alike(leaf, known, declared) for known in (site, *site.kin[:20]))), None
        )
        if site is None:
            sites.append(leaf)
        else:
            site.numbers += leaf.numbers
            site.kin.append(leaf)
    return [site.numbers for site in sites]


def _alike(one: _Leaf, other: _Leaf, declared: bool) -> bool:
    if declared and not (one.call.request.messages and other.call.request.messages):
        return True
    shared = len(one.words & other.words) / max(1, len(one.words | other.words))
    same_system = one.system == other.system or shared >= 0.8
    if one.keys != other.keys and not (declared and same_system and not (one.keys and other.keys)):
        return False
    if one.tools != other.tools and not one.tools & other.tools:
        # An agent's tools can change wholly from one turn to the next.
        return same_system and bool(one.system) and (declared or bool(one.tools and other.tools))
    if declared:
        return same_system or bool(one.tools) or one.shape == other.shape
    if bool(one.call.request.messages) != bool(other.call.request.messages):
        return one.hinted  # some frameworks log the prompt of an agent's first call only
    same_start = bool(one.system) and one.system[:_PREFIX] == other.system[:_PREFIX]
    return same_system or ((one.variable or other.variable) and (same_start or shared >= 0.6))


def name_groups(groups: list[Group], known: dict[str, Site]) -> None:
    """A site keeps the name that most of its calls had. A new one is named after its hint or its prompt."""
    owners = {step_id: name for name, site in known.items() for step_id in site.witnesses}
    witnesses = pl.Series(list(owners), dtype=pl.String).implode()
    votes: Counter[tuple[int, str]] = Counter()
    for index, group in enumerate(groups if owners else ()):
        steps = group.calls["step_id"]
        votes.update((index, owners[step_id]) for step_id in steps.filter(steps.is_in(witnesses)))
    taken: set[str] = set()
    for (index, name), _count in votes.most_common():
        if not groups[index].name and name not in taken:
            groups[index].name, groups[index].named_by_prompt = name, known[name].named_by_prompt
            taken.add(name)

    siblings = Counter(group.hint for group in groups)
    for group in sorted(groups, key=lambda group: (not group.declared, -len(group.calls))):
        if group.name:
            continue
        wanted = group.hint
        if wanted is None or wanted in taken or (siblings[wanted] > 1 and not group.declared):
            own = _prompt_name(group)
            group.named_by_prompt = own is not None
            wanted = f"{wanted}: {own}" if wanted and own else wanted or own or group.calls["name"][0] or "unnamed"
        names = (wanted if number == 1 else f"{wanted} {number}" for number in range(1, len(taken) + 2))
        group.name = next(name for name in names if name not in taken)
        taken.add(group.name)


def _prompt_name(group: Group) -> str | None:
    """From fixed wording only: what a user typed must not become a name."""
    first = group.calls.head(500)
    heads = first["prompt_head"].drop_nulls()
    text = ""
    if len(heads) and (first["has_system"][0] or first["task_id"].n_unique() >= 3):
        text = _common_start(str(heads.min()), str(heads.max()))
        text = text if text == heads[0] else re.sub(r"\w+$", "", text)
    if group.marker and (first["has_system"][0] or text.count(" ") < 2):
        text = group.marker
    role = _ROLE.match(text.strip())
    words = re.findall(r"[^\W_][\w'-]*", role[1] if role else re.split(r"[.:?!]\s|\n", text.strip())[0])
    if not words and (tools := group.calls["tools"][0]):
        return f"agent with {tools.partition(chr(10))[0]}"
    return _DANGLING.sub("", " ".join(words[:5]))[:60] or None


def _common_start(one: str, other: str) -> str:
    return one[: next((index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))]
