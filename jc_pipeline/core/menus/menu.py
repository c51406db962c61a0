"""A list of possible options, as found in a prompt."""

import re
from typing import NamedTuple

from jc_pipeline.core.options import MAX_LABEL

_MAX_WORDS = 6
QUOTED = re.compile(
    r"(?<!\w)(?:\"([^\"\n]{1,80})\"|'([^'\n]{1,80})'|`([^`\n]{1,80})`|“([^”\n]{1,80})”|\[\[(\w{1,20})]])(?!\w)"
)


class Menu(NamedTuple):
    options: tuple[str, ...]
    lead: str  # the text just before it
    descriptions: dict[str, str] = {}
    scale: bool = False
    numbered: bool = False  # its options are the numbers or letters of a list's items
    alternatives: bool = False  # written as `a or b`, `a | b` or `[a, b]`, where a plain row could be data
    repeated: bool = False  # each option has a structure of its own, so none can be there by chance
    scattered: bool = False  # gathered from all over the text, rather than written as one list


def is_label(text: str) -> bool:
    return 0 < len(text) <= MAX_LABEL and text.count(" ") < _MAX_WORDS


def lead_at(text: str, position: int) -> str:
    return text[max(0, position - 200) : position]
