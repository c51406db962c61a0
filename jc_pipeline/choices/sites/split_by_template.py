"""Splits a group whose calls share a system prompt, or have none, and still come from different templates."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from jc_pipeline.choices.detect.menu_cues import gives_an_order
from jc_pipeline.choices.detect.prompt_options import match_menu, own_menu
from jc_pipeline.choices.sites.call_table import JSON_REPLY, LONG_REPLY, SAMPLE, CallReader, drawn
from jc_pipeline.choices.sites.grouping import Group
from jc_pipeline.choices.sites.learning_templates import common_wording, sentences
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.digest import digest
from jc_pipeline.core.options import MAX_LABEL
from jc_pipeline.core.replies.fields import TEXT, name_of
from jc_pipeline.core.templates import system_and_turns
from jc_pipeline.traces.payloads import call_features

_PER_SHAPE = 20
_SHORTEST_MARKER = 15
_ABOUT_THE_INPUT = re.compile(
    r".*\b(?:the following|(?:this|the above) (?:\w+ )?(?:message|text|ticket|email|review|document|passage|query"
    r"|request|comment))\b",
    re.IGNORECASE,
)
_INSTRUCTION = re.compile(
    r"\W*(?:please |now |briefly )?(?:classify|categori[sz]e|label|decide|determine|judge|grade|rate|score|evaluate"
    r"|assess|review|check|choose|select|pick|route|identify|detect|extract|summari[sz]e|translate|rewrite|write|draft"
    r"|compose|generate|answer|reply|respond|return|output|given|below|based on|you are|your task|task:|read"
    rf"|analy[sz]e)\b|{_ABOUT_THE_INPUT.pattern}",
    re.IGNORECASE,
)
_SHARE_OF_ONE_TRACE = 0.1  # a template seen in fewer than three tasks must make up this much of its group


def split_by_template(group: Group, read: CallReader) -> list[Group]:
    return [part for templated in _by_template(group, read) for part in _by_shape(templated)]


def _may_be_split(group: Group) -> bool:
    """Tools and schemas already tell sites apart, and so does a site's own name where all its replies are prose."""
    rows = group.calls
    if group.declared and len(rows) > SAMPLE and (rows["shape"] == LONG_REPLY).all():
        return False
    return len(rows) > 1 and not any(rows[name].count() for name in ("tools", "schema_key", "reply_tools"))


def _sample(rows: pl.DataFrame) -> pl.DataFrame:
    """A small site may show only through the shape of its replies."""
    shapes = rows["shape"].unique().drop_nulls().sort()
    rare = [drawn(rows, _PER_SHAPE, pl.col("shape") == shape) for shape in shapes] if len(shapes) > 1 else []
    return pl.concat([drawn(rows), *rare]).unique("step_id", maintain_order=True)


def _by_template(group: Group, read: CallReader) -> list[Group]:
    rows = group.calls
    if not _may_be_split(group):
        return [group]
    calls = [call for call in read(_sample(rows)) if call.prompt and call.reply]
    markers = _markers(calls, group.declared)
    if not markers:
        return [group]
    rows = rows.with_columns(marker=_marker_of_each(rows, markers, calls, read))
    return [
        Group(group.hint, group.declared, part, None if index is None else markers[index])
        for (index,), part in rows.partition_by("marker", as_dict=True, include_key=False).items()
    ]


def _by_shape(group: Group) -> list[Group]:
    """Where the log left out the end of the prompts, only the replies tell a JSON site from its neighbours.

    With whole prompts that would be wrong: it would hide the calls where the main model broke its format.
    """
    rows = group.calls
    is_json = (rows["shape"] == JSON_REPLY).fill_null(False)
    if group.declared or rows["prompt_complete"].any() or not len(rows) / 3 < is_json.sum() < len(rows):
        return [group]
    return [replace(group, calls=rows.filter(wanted)) for wanted in (is_json, ~is_json)]


def _markers(calls: list[Call], declared: bool) -> list[str]:
    """Sentences that each pick out the prompts of one template. The first that a prompt holds decides."""
    if len(calls) < 2:
        return []
    wording = common_wording([system_and_turns(call.request)[0] for call in calls]).pieces
    ask = match_menu(TEXT, calls, "\n\n".join(wording)) if wording else None
    if ask and ask.covered >= 0.9:
        return []
    shared = "\n\n".join(common_wording([call.prompt for call in calls]).pieces)
    # Where all the prompts give one order, another such as "Check my bill" is more likely a user's own.
    order = _ABOUT_THE_INPUT if any(map(gives_an_order, sentences(shared))) else _INSTRUCTION
    markers = [] if declared or ask else _instructions(calls, order)
    rest = [call for call in calls if not any(marker in call.prompt for marker in markers)]
    distinct = {(call.prompt, call.parts.text): call for call in rest}
    kind_of = {exchange: _kind(call) for exchange, call in distinct.items()}
    kinds = {call.step_id: kind_of[call.prompt, call.parts.text] for call in rest}
    for kind, count in Counter(kinds.values()).most_common(_PER_SHAPE):
        members = [call for call in rest if kinds[call.step_id] == kind]
        one_trace = kind != "short" and count >= _SHARE_OF_ONE_TRACE * len(calls)
        if kind is None or len(members) in (0, len(rest)) or not (one_trace or _tasks(members) >= 3):
            continue
        if marker := _best_marker(members, [call for call in rest if kinds[call.step_id] != kind]):
            markers.append(marker)
            rest = [call for call in rest if marker not in call.prompt]
    return markers


def _instructions(calls: list[Call], order: re.Pattern[str]) -> list[str]:
    """Orders that open or close the user's turn, where nearly every prompt has one of a few."""
    asked = {call.prompt: sentences(turns[0][1]) for call in calls if (turns := system_and_turns(call.request)[1])}
    for end in (0, -1):
        counts = Counter(said[end] for said in asked.values() if len(said) > 1)
        orders = [
            sentence
            for sentence, count in counts.most_common()
            if count >= 3 and len(sentence) >= _SHORTEST_MARKER and order.match(sentence)
        ]
        if len(orders) > 1 and sum(counts[sentence] for sentence in orders) >= 0.6 * len(asked):
            return [sentence for sentence in orders if not all(sentence in prompt for prompt in asked)]
    return []


def _kind(call: Call) -> Hashable | None:
    """How a call is answered: by which keys, or from which list. None is prose."""
    parts = call.parts
    if parts.shapes in (["json"], ["tag"]) and len(parts.loose) < 20:
        return frozenset(field.partition(".")[0] for field in parts.values)
    if match := own_menu(TEXT, call):
        return match.menu.options
    keys = [name_of(field) for field in parts.values if field.startswith("line:")]
    if keys and f"{keys[0]}:" in call.prompt.lower():
        return keys[0]
    return "short" if len(parts.text) <= MAX_LABEL / 2 else None


def _best_marker(members: Sequence[Call], others: Sequence[Call]) -> str | None:
    candidates = {
        sentence
        for call in members[:3]
        for sentence in sentences(call.prompt)[:200]
        if len(sentence) >= _SHORTEST_MARKER
    }
    scored = []
    for sentence in candidates:
        hits = sum(sentence in call.prompt for call in members)
        instructs = bool(_INSTRUCTION.match(sentence)) or gives_an_order(sentence)
        # In a few prompts, one user's words recur as much as the template's do.
        if hits >= 0.8 * len(members) and (
            instructs or min(_tasks(members), len({call.prompt for call in members})) >= 5
        ):
            strays = sum(sentence in call.prompt for call in others)
            if (instructs or strays <= 0.25 * hits) and strays <= 0.5 * len(others):
                scored.append((hits - strays, instructs, -members[0].prompt.find(sentence), sentence))
    if not scored:
        return None
    return max(scored)[-1]


def _tasks(calls: Sequence[Call]) -> int:
    return len({call.task_id for call in calls})


def _marker_of_each(rows: pl.DataFrame, markers: list[str], sample: list[Call], read: CallReader) -> pl.Series:
    """From the ends of each prompt if the sample shows that to be enough, or else from the whole of it."""
    tails = call_features(read.study, "prompt_tail")["prompt_tail"]
    rows = rows.with_columns(tails.gather(rows["row"]))
    found = (
        pl.col("prompt_head").str.contains(m, literal=True) | pl.col("prompt_tail").str.contains(m, literal=True)
        for m in markers
    )
    by_ends = pl.coalesce(pl.when(holds).then(index) for index, holds in enumerate(found)).cast(pl.Int64)
    expected = {call.step_id: _first_marker(markers, call) for call in sample}
    checked = rows.filter(pl.col("step_id").is_in(list(expected))).select("step_id", by_ends)
    if dict(checked.iter_rows()) == expected:
        return rows.select(by_ends).to_series()
    return read.placed(rows, digest(markers), partial(_first_marker, markers))


def _first_marker(markers: list[str], call: Call) -> int | None:
    return next((index for index, marker in enumerate(markers) if marker in call.prompt), None)
