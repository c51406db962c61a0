"""Every list in a prompt that could be its options. The replies decide which of them is."""

import re

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.menus.lines import keyed, listed, repeated
from jc_pipeline.core.menus.marks import conditional, in_sequence, marked, scales
from jc_pipeline.core.menus.menu import Menu
from jc_pipeline.core.menus.rows import in_rows
from jc_pipeline.core.questions import MAX_OPTIONS

_MENU_REACH = 12_000
_INDEX = re.compile(r"(?<=\w) \[\w{1,20}]")
_TORN = re.compile(r'["“”{}\[\]]|\([^)]*\(|\be\.g$|^(?:if|then|can|and|but|which|that|when|so|unless|because) \S+ ')


def prompt_text(request: ChatRequest) -> str:
    """The part of a prompt that can give instructions: system text, and the user's first and last turns."""
    asked = [message.content for message in request.messages if message.role == "user"]
    system = [message.content for message in request.messages if message.role == "system"]
    others = [message.content for message in request.messages[-1:] if not asked and message.role != "system"]
    return "\n\n".join((*system, *asked[:1], *asked[1:][-1:], *others))


def menus_in(text: str) -> list[Menu]:
    found = (
        *listed(text),
        *in_rows(text),
        *repeated(text),
        *in_sequence(text),
        *keyed(text),
        *marked(text),
        *conditional(text),
        *scales(text),
    )
    distinct: dict[object, Menu] = {}
    for menu in found:
        distinct.setdefault((menu.options, menu.lead, menu.scattered), menu)
    return [
        menu
        for menu in distinct.values()
        if 2 <= len(menu.options) <= MAX_OPTIONS and not any(map(_is_torn, menu.options))
    ]


def locator(menu: Menu) -> str:
    """What finds the same list again in another prompt: the last words before it."""
    last_line = menu.lead.rstrip().rpartition("\n")[2]
    return re.split(r"(?<=[.?!])\s", last_line)[-1][-30:].lstrip()


def menu_after(lead: str, text: str) -> tuple[str, ...]:
    start = text.rfind(lead)
    menus = menus_in(text[start : start + _MENU_REACH]) if start >= 0 else []
    return next((menu.options for menu in menus if not menu.scattered and locator(menu) == lead), ())


def _is_torn(option: str) -> bool:
    """A piece of a sentence that a comma happened to cut out."""
    return bool(_TORN.search(_INDEX.sub("", option)))
