"""Tells a closed set from short free text (names, ids, sums) where only the replies can say."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jc_pipeline.choices.detect.look_ups import name_words
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.options import folded, label_of, undressed
from jc_pipeline.core.questions import MAX_OPTIONS
from jc_pipeline.core.replies.declared import MAX_LEVELS
from jc_pipeline.core.replies.fields import FIRST, TEXT, TEXT_FIELDS, name_of, parts_of

FEWEST_PROMPTS = 8
_FEW_OPTIONS = 12

_LABEL = re.compile(r"(?:\(\w\) )?[^\W\d_][\w&/.+#'-]*(?: (?:[\w&/+#'-]+|\([\w -]{1,20}\)|\[\w{1,20}])){0,4}")
_ACTION = re.compile(r"[*`]*([^\W\d][\w.-]*)[\[(]")  # search[...]
_IDENTIFIER = re.compile(r"\d{3}|\d.*\d.*\d|@|\w\.(?:com|org|net|py|txt|csv|json|pdf)\b")
_LEADING_LABEL = re.compile(r"[*\[]*([^\W\d][\w-]{1,30})[*\]]*(?::|\n|\.\s|\s[-\u2013\u2014]|,\s)")
_SORTING = re.compile(
    r"classif|categor|intent|\brout|label|sentiment|triage|verdict|decision|decide|priority|severity|urgency|department"
    r"|\b(?:action|next|type|kind|class|status|team|queue|mode|tone|topic|language|level|risk|choice|grade)\b"
)
_RATING = re.compile(r"\b(?:rate|rating|score|stars?|grade|level|priority|severity|urgency|relevance|quality)\b")
_EXTRACTING = re.compile(r"\b(?:extract|copy|quote|translate|rewrite|summari[sz]e|title|calculate|compute|how many)\b")
_WRITING = re.compile(r"\b(?:name the|name of|write|generate|fix|correct the|spell\w*|complete the)\b")
_FREE_NAMES = frozenset(
    """
    id ids name names title query question city country address email date time text reason reasoning explanation
    rationale thought summary message content description url path number amount code location origin destination
    keyword keywords entity entities subject body
    """.split()  # noqa: SIM905
)


class Observed(NamedTuple):
    field: str
    options: tuple[str, ...]
    doubt: str | None
    ordered: bool = False
    wants: int = 0  # calls that would show the rare labels, or settle the doubt


def observe(field: str, calls: Sequence[Call], wording: str, site: str) -> Observed | None:
    """None where the values are plainly free text. Repeats of one prompt count once."""
    distinct = list({(call.prompt or call.step_id, len(call.request.messages)): call for call in calls}.values())
    if field in TEXT_FIELDS:
        whole = sum(is_label(undressed(call.parts.text)) or _is_level(call.parts.text) for call in distinct)
        field = TEXT if whole >= 0.5 * len(distinct) else FIRST
    seen = [(label, call) for call in distinct for label in labels_in(field, call)]
    hints = " ".join(name_words(f"{site} {wording}" if field in TEXT_FIELDS else name_of(field).rpartition(".")[2]))
    if seen and sum(_is_level(label) for label, _call in seen) >= 0.9 * len(seen):
        return _levels(field, [label for label, _call in seen], hints)

    labels = [(label, call) for label, call in seen if is_label(label)]
    if not labels or len(labels) < 0.85 * len(seen):
        return None
    spellings = Counter(label for label, _call in labels)
    usual = {folded(label): label for label, _count in reversed(spellings.most_common())}
    counts = Counter(usual[folded(label)] for label, _call in labels)
    said = folded(wording)
    in_wording = field != FIRST and all(re.search(rf"\b{re.escape(folded(label))}\b", said) for label in counts)
    sorting = (in_wording or bool(_SORTING.search(hints))) and not _EXTRACTING.search(hints)
    copied = sum(_copied(label, call, wording) for label, call in labels) >= 0.8 * len(labels)
    if not 2 <= len(counts) <= MAX_OPTIONS or (not sorting and (copied or is_free_text(field) or field == FIRST)):
        return None
    once = sum(count == 1 for count in counts.values())
    if len(labels) >= 3 * FEWEST_PROMPTS and once > 0.6 * len(labels):
        return None

    doubt = None
    if len(labels) < FEWEST_PROMPTS or len({call.task_id for _label, call in labels}) < 3:
        doubt = f"there are only {len(labels)} different prompts"
    elif once > 0.1 * len(labels) + sorting or len(counts) > len(labels) / (2.5 if sorting else 4):
        doubt = "new answers keep appearing"
    elif not sorting and (
        len(counts) > _FEW_OPTIONS or _EXTRACTING.search(hints) or _WRITING.search(hints) or all(map(_is_name, counts))
    ):
        doubt = "the answers could be free text"
    wants = 0 if len(labels) < min(FEWEST_PROMPTS, len(calls) / 2) else 2000 if once else 500
    # A one-off that is written unlike the others is chatter, such as "I am not sure".
    longest = max((label.count(" ") for label, count in counts.items() if count > 1), default=3)
    options = sorted(label for label, count in counts.items() if count > 1 or label.count(" ") <= longest)
    return Observed(field, tuple(options), doubt, wants=wants) if len(options) > 1 else None


def is_rating(text: str) -> bool:
    return bool(_RATING.search(text.lower()))


def labels_in(field: str, call: Call) -> list[str]:
    if field == TEXT:
        return [undressed(call.parts.text)]
    if field == FIRST:
        leading = _LEADING_LABEL.match(call.parts.text)
        return [leading[1] if leading else ""]
    values = map(label_of, call.parts.values.get(field, ()))
    if is_action(field):
        return [called[1] if (called := _ACTION.match(value)) else undressed(value) for value in values]
    return list(map(undressed, values))


def is_action(field: str) -> bool:
    return field.startswith(("line:", "tag:")) and any(word in field for word in ("action", "tool"))


def is_free_text(field: str) -> bool:
    """By its name."""
    return field not in TEXT_FIELDS and name_words(field)[-1] in _FREE_NAMES and not _names_a_tool(field)


def is_identifier(text: str) -> bool:
    return bool(_IDENTIFIER.search(text))


def is_carried_over(field: str, calls: Sequence[Call]) -> bool:
    """A program that has its state written out again gets back the keys that it put in."""
    if not field.startswith("json:"):
        return False
    alone = True
    for call in calls:
        turn = next((message for message in reversed(call.request.messages) if message.role == "user"), None)
        given = parts_of(turn) if turn and name_of(field).rpartition(".")[2] in turn.content else None
        if not given or given.values.get(field) != call.parts.values[field]:
            return False
        alone &= len(given.loose) < 40  # or else it may be an example of the format
    return alone or len({str(call.parts.values[field]) for call in calls}) > 1


def _levels(field: str, labels: list[str], hints: str) -> Observed | None:
    levels = sorted({int(label) for label in labels if _is_level(label)})
    if len(levels) < 2 or not is_rating(hints) or _EXTRACTING.search(hints):
        return None
    doubt = None if len(labels) >= max(FEWEST_PROMPTS, 2 * len(levels)) else "there are few replies"
    return Observed(field, tuple(map(str, range(levels[0], levels[-1] + 1))), doubt, ordered=True, wants=500)


def _is_level(text: str) -> bool:
    return len(text) <= 2 and text.isdecimal() and int(text) < MAX_LEVELS


def is_label(text: str) -> bool:
    return len(text) <= 60 and bool(_LABEL.fullmatch(text)) and not is_identifier(text)


def _is_name(label: str) -> bool:
    return label.istitle()


def _names_a_tool(field: str) -> bool:
    return field == "json:name" or bool(re.search(r"(?:tool|function|agent|action)[._]?name$", field, re.IGNORECASE))


def _copied(label: str, call: Call, wording: str) -> bool:
    label = label.casefold()
    said = sum(
        message.content.casefold().count(label) for message in call.request.messages if message.role != "assistant"
    )
    return said > wording.casefold().count(label)
