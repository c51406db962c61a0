"""Takes the fixed wording out of a prompt, which leaves the state. Cases and live routing share this."""

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.questions import State
from jc_pipeline.core.replies.declared import offer_of


class Wording(msgspec.Struct, frozen=True, omit_defaults=True):
    """The text that one message has in every call: at its start, in order within it, and at its end."""

    start: str = ""
    inner: tuple[str, ...] = ()
    end: str = ""

    @property
    def pieces(self) -> list[str]:
        return [piece for piece in (self.start, *self.inner, self.end) if piece]

    def remainder(self, text: str) -> str | None:
        """What is left of the text without the wording, or None if it does not have it."""
        text = text.strip()
        if self.start or self.end:
            if not (text.startswith(self.start) and text.endswith(self.end, len(self.start))):
                return None
            text = text[len(self.start) : len(text) - len(self.end)]
        left = []
        for piece in self.inner:
            before, found, text = text.partition(piece)
            if not found:
                return None
            left.append(before.strip())
        left.append(text.strip())
        return "\n\n".join(filter(None, left))


class Template(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a site's prompts have in common. The empty template fits any prompt and takes nothing out."""

    system: Wording = Wording()
    closed_system: bool = False  # the system prompt is its wording and nothing more
    examples: tuple[tuple[str, str], ...] = ()  # the role and text of turns that open every conversation
    first: Wording = Wording()  # of the first turn after those
    last: Wording = Wording()  # of the last turn, where there are several
    conversation: bool = False  # states are lists of turns, even of one
    offer: tuple[str, ...] = ()  # the tools and enums on offer, where they never change
    logged_late: bool = False  # the logged prompts go on past the decision

    @property
    def wording(self) -> str:
        examples = [f"{role}: {text}" for role, text in self.examples]
        return "\n\n".join([*self.system.pieces, *examples, *self.first.pieces, *self.last.pieces])


def system_and_turns(request: ChatRequest) -> tuple[str, list[tuple[str, str]]]:
    """The opening system text, then the role and text of every other message."""
    messages = request.messages
    start = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    if start == len(messages):
        start = max(start - 1, 0)  # a prompt that is all system text holds its input there
    system = "\n\n".join(message.content.strip() for message in messages[:start])
    return system, [(message.role, turn_text(message)) for message in messages[start:]]


def turn_text(message: Message) -> str:
    """Call ids are left out: they are random, and would make equal states look different."""
    text = message.content.strip()
    if message.name and message.role in ("user", "assistant") and text:
        text = f"{message.name}: {text}"
    if not message.tool_calls:
        return text
    calls = (
        f"{call.name}({msgspec.json.encode(call.arguments or {}, order='sorted').decode()})"
        for call in message.tool_calls
    )
    return "\n".join(filter(None, (text, *calls)))


def split(template: Template, request: ChatRequest) -> State | None:
    """The state of a prompt, or None if the prompt is empty or no longer matches the template."""
    system_text, turns = system_and_turns(request)
    system = template.system.remainder(system_text)
    if system is None or (system and template.closed_system):
        return None
    if template.offer and (offer := offer_of(request)) and offer != template.offer:
        return None
    opening = len(template.examples)
    if len(turns) <= opening or tuple(turns[:opening]) != template.examples:
        return None
    turns = turns[opening:]

    for index, wording in ((0, template.first), (-1, template.last))[: len(turns)]:
        text = wording.remainder(turns[index][1])
        if text is None:
            return None
        turns[index] = (turns[index][0], text)

    kept = [(role, text) for role, text in (("system", system), *turns) if text]
    if not kept:
        return None
    if template.conversation or sum(role != "system" for role, _text in kept) > 1:
        return [{"role": role, "content": text} for role, text in kept]
    return "\n\n".join(text for _role, text in kept)
