"""The rules that find a site's choices in a sample of its calls. Declared options outrank observed ones."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from jc_pipeline.choices.detect.guesses import GUESS, OTHER, guess
from jc_pipeline.choices.detect.look_ups import name_words, writing_options
from jc_pipeline.choices.detect.misreads import MISREAD, misreading
from jc_pipeline.choices.detect.observed import is_action, is_carried_over, is_rating, observe
from jc_pipeline.choices.detect.prompt_options import match_menu
from jc_pipeline.choices.inventory import Evidence, Found, Site, place
from jc_pipeline.choices.question_text import question_text
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.choice import Choice, OptionsFrom
from jc_pipeline.core.options import ABSENT, JOINER, REPLY, folded, label_of, matcher
from jc_pipeline.core.questions import MAX_OPTIONS, NOUL_OPTIONS, Question, QuestionType
from jc_pipeline.core.replies.declared import Declared, declared_fields, tool_options
from jc_pipeline.core.replies.fields import FIRST, LAST, TEXT, TEXT_FIELDS, TOOL, name_of
from jc_pipeline.core.replies.reading import offered_options, read_field

_MAX_FIELDS = 80
_ASKS_WHETHER = re.compile(r"\?|\b(?:whether|yes|decide|determine|check if)\b", re.IGNORECASE)
_YES_OR_NO = ({"yes", "no"}, {"true", "false"})


@dataclass
class _Options:
    field: str
    options: tuple[str, ...]
    source: OptionsFrom
    why: str
    ordered: bool = False
    descriptions: dict[str, str] | None = None
    vary: bool = False
    lead: str | None = None
    doubt: str | None = None


@dataclass
class SiteReader:
    name: str
    site: Site
    calls: Sequence[Call]  # those with a reply
    tool_calls: Sequence[Call]  # those that call a tool, with more of each rare tool
    more_calls: Callable[[int], Sequence[Call]]  # a wider sample, for rare labels
    known: dict[str, Choice]  # the last detection's, by place

    @cached_property
    def declared(self) -> dict[str, dict[str, Declared]]:
        """By step. Most calls of a site offer the same, which is worked out once."""
        declared, last = {}, None
        for call in (*self.calls, *self.tool_calls):
            offer = (call.request.tools, call.request.response_schema, call.request.tool_choice)
            if last is None or last[0] != offer:
                last = (offer, declared_fields(call.request))
            declared[call.step_id] = last[1]
        return declared

    def sample_for(self, field: str) -> Sequence[Call]:
        return self.tool_calls if field.startswith("argument:") else self.calls

    def finds(self) -> Iterator[Found]:
        if tools := self._tools():
            yield self._found(tools, "")
        taken: set[frozenset[str]] = set()
        for field, calls in self._fields():
            if is_carried_over(field, calls):
                continue
            declared = [found for call in calls if (found := self.declared[call.step_id].get(field))]
            about = declared[0].about if declared else ""
            options = None
            if field == TEXT or field.startswith("argument:") or self._asked_for(field, calls):
                options = self._from_schema(field, declared) or self._from_wording_or_use(field, calls, declared)
            if options is None or options.doubt:
                options = self._guessed(field, calls) or options
            if options:
                # `Verdict: pass` is one choice, though the text also ends with its label.
                if field != TEXT or not any(earlier <= set(options.options) for earlier in taken):
                    yield self._found(options, about)
                taken.add(frozenset(options.options))

    def _tools(self) -> _Options | None:
        offers = [tool_options(call.request) for call in self.calls if call.request.tools]
        used = tuple(sorted(self.site.tool_uses))
        if not offers:
            options = (*used, REPLY) if self.site.without_tools and REPLY not in used else used
            return _Options(TOOL, options, "observed", "these tools were seen in use") if len(options) > 1 else None
        names = dict.fromkeys(name for offer in offers for name in offer)
        names.update(dict.fromkeys(used if len(set(offers)) > 1 else ()))
        # One tool that is always called is a way to get structured output.
        if max(map(len, offers)) < 2 or (len(names.keys() - {REPLY}) == 1 and not self.site.without_tools):
            return None
        meanings = {tool.name: tool.description for call in self.calls for tool in call.request.tools}
        options = tuple(sorted(names, key=lambda name: name == REPLY))[:MAX_OPTIONS]
        vary = len(set(map(frozenset, offers))) > 1
        return _Options(TOOL, options, "schema", "the request offers these tools", descriptions=meanings, vary=vary)

    def _fields(self) -> Iterator[tuple[str, list[Call]]]:
        """Each field that the replies usually have, with the calls that have it."""
        plain = [call for call in self.calls if TOOL not in call.parts.values]
        holders: dict[str, list[Call]] = {}
        for call in (*plain, *self.tool_calls):
            for field, values in call.parts.values.items():
                if values and (field.startswith("argument:") or TOOL not in call.parts.values):
                    holders.setdefault(field, []).append(call)
        shapes = Counter(shape for call in plain for shape in set(call.parts.shapes))
        for field, calls in sorted(holders.items(), key=lambda item: -len(item[1]))[:_MAX_FIELDS]:
            kind = field.partition(":")[0]
            if kind == "argument" or shapes[kind] >= 0.5 * len(plain):
                yield field, calls
        if plain and shapes["json"] < 0.5 * len(plain):
            yield TEXT, plain

    def _asked_for(self, field: str, calls: list[Call]) -> bool:
        """Prose and code can hold `Note: ...` or a piece of JSON that no program reads."""
        replies = sum(TOOL not in call.parts.values for call in self.calls)
        name = name_of(field).rpartition(".")[2].casefold()
        if any(field in self.declared[call.step_id] for call in calls):
            return True
        if field.startswith("json:") and all(len(call.parts.loose) < 20 for call in calls[:5]):
            return len(calls) >= 0.25 * replies and (replies >= 5 or self._named_in_prompt(name, calls))
        regular = not field.startswith("json:") and len(calls) >= max(10, (0.5 if is_action(field) else 0.8) * replies)
        return regular or (len(calls) >= 0.25 * replies and self._named_in_prompt(name, calls))

    @staticmethod
    def _named_in_prompt(name: str, calls: list[Call]) -> bool:
        word = re.compile(rf"(?<![^\W_]){'.?'.join(name_words(name))}", re.IGNORECASE)
        return any(not call.prompt or word.search(call.prompt) for call in calls[:5])

    def _from_schema(self, field: str, declared: list[Declared]) -> _Options | None:
        offers = [found.options for found in declared]
        if not offers or not all(offers) or max(map(len, offers)) < 2:
            return None
        options = tuple(dict.fromkeys(option for offer in offers for option in offer))[:MAX_OPTIONS]
        vary = len(set(map(frozenset, offers))) > 1
        return _Options(field, options, "schema", "a schema lists its values", declared[0].ordered, vary=vary)

    def _from_wording_or_use(self, field: str, calls: list[Call], declared: list[Declared]) -> _Options | None:
        values = [value for call in calls for value in call.parts.values.get(field, ())]
        if values and sum(isinstance(value, bool) for value in values) >= 0.9 * len(values):
            if field.startswith("argument:") and len(set(map(str, values))) == 1:
                return None  # a switch that is always set the same way
            return _Options(field, NOUL_OPTIONS, "observed", "its value is true or false")
        if values and sum(len(label_of(value)) > 200 for value in values) > 0.5 * len(values):
            return None
        if name_of(field).endswith((".id", ".step", ".number", ".index")) and any(
            call.parts.itemised for call in calls
        ):
            return None  # it numbers the items of a list
        wording = self.site.template.wording
        if match := match_menu(field, calls, wording, declared[0].about if declared else ""):
            menu = match.menu
            ordered = menu.scale or (_are_levels(menu.options) and (not menu.numbered or is_rating(wording)))
            why = f"the prompt lists them, and {match.covered:.0%} of replies pick one"
            vary = match.lead is not None
            return _Options(match.field, menu.options, "prompt", why, ordered, menu.descriptions, vary, match.lead)
        return self._from_use(field, calls, open_by_schema=bool(declared) and field.startswith("argument:"))

    def _from_use(self, field: str, calls: Sequence[Call], *, open_by_schema: bool) -> _Options | None:
        wording = self.site.template.wording
        if yes_or_no := _yes_or_no(field, calls, wording):
            return yes_or_no
        seen = observe(field, calls, wording, self.name)
        if seen and seen.wants and not open_by_schema and self.site.answered > len(self.calls):
            wider = [call for call in self.more_calls(seen.wants) if _has(field, call)]
            seen = observe(field, max(calls, wider, key=len), wording, self.name)
        if not seen or (open_by_schema and seen.doubt):
            return None
        earlier = self.known.get(place(self.name, field))
        options = seen.options
        if earlier and earlier.options_from == "observed" and earlier.question.type == "choice" and not seen.ordered:
            kept = [
                option for option in earlier.question.options if JOINER not in option and option not in (ABSENT, OTHER)
            ]
            options = (*kept, *(option for option in options if matcher(tuple(kept)).whole(option) is None))
        doubt = seen.doubt or ("the tool's schema leaves it open" if open_by_schema else None)
        why = f"no list is given, but the replies keep to these {len(options)} values"
        return _Options(seen.field, options, "observed", why, seen.ordered, doubt=doubt)

    def _guessed(self, field: str, calls: Sequence[Call]) -> _Options | None:
        if len(calls) < len(self.calls) / 2 or not (guessed := guess(field, calls, self.name)):
            return None
        why = f"{GUESS} from its name or answer, as there are too few calls to tell. Check its options"
        return _Options(*guessed, "observed", why)

    def _found(self, found: _Options, about: str) -> Found:
        options, meanings = found.options, found.descriptions or {}
        kind: QuestionType = "score" if found.ordered else "choice"
        if set(map(folded, options)) in _YES_OR_NO and not found.vary:
            meanings = {matcher(NOUL_OPTIONS).whole(option) or "": about for option, about in meanings.items()}
            kind, options = "noul", NOUL_OPTIONS
        elif kind == "choice":
            options += self._derived(found.field, options)
        meanings = {option: meanings[option] for option in options if meanings.get(option)}
        choice = Choice(
            id=found.field,
            site=self.name,
            field=found.field,
            question=Question(kind, question_text(self.site.template, found.field, about), options, meanings),
            options_from=found.source,
            template=self.site.template,
            options_vary=found.vary,
            menu_lead=found.lead,
            writes=writing_options(found.field, options),
        )
        calls = [call for call in self.sample_for(found.field) if found.field == TOOL or _has(found.field, call)]
        offered = [(call, offered_options(choice, call.request)) for call in calls]
        fault = misreading(found.field, offered, self.site.template.wording)
        return Found(choice, Evidence(found.why), f"{MISREAD}: {fault}" if fault else found.doubt)

    def _derived(self, field: str, options: tuple[str, ...]) -> tuple[str, ...]:
        """Answers that no list names and that still recur: several options at once, or leaving the field out."""
        extra = (REPLY,) if is_action(field) and REPLY not in options else ()
        readings = [
            reading for call in self.sample_for(field) if (reading := read_field(field, call.parts, options + extra))
        ]
        counts = Counter(reading.said for reading in readings if reading.known or reading.said == ABSENT)
        common = {said for said, count in counts.items() if count >= max(2, 0.03 * len(readings))}
        if earlier := self.known.get(place(self.name, field)):
            parts = {*options, ABSENT}
            common |= {said for said in earlier.question.options if set(said.split(JOINER)) <= parts}
        return (*extra, *sorted(common - {*options, *extra}))


def _yes_or_no(field: str, calls: Sequence[Call], wording: str) -> _Options | None:
    """An assistant often opens with yes or no too, so an explained answer needs a prompt that asks for one."""
    asked = field != TEXT or bool(_ASKS_WHETHER.search(wording))
    prompts = len({call.prompt or call.step_id for call in calls})
    on_last_line = sum(bool(matcher(NOUL_OPTIONS).whole(call.parts.text.rpartition("\n")[2])) for call in calls)
    at_the_end = on_last_line >= 0.85 * len(calls) and any("\n" in call.parts.text for call in calls)
    for form in (field,) if field != TEXT else (LAST,) if at_the_end else (TEXT, FIRST):
        # 1 and 0 can answer a question of yes or no, but do not show that there is one.
        worded = [call for call in calls if not (digit := read_field(form, call.parts, ("0", "1"))) or not digit.known]
        answers = [said for call in worded if (said := read_field(form, call.parts, NOUL_OPTIONS)) and said.known]
        if len(answers) < 0.85 * len(calls):
            continue
        explained = any(answer.more for answer in answers)
        both = len({answer.said for answer in answers}) > 1
        if prompts >= 10 and both if explained else asked or prompts >= 3:
            doubt = "nothing in the prompt asks for yes or no" if explained and not asked and form != LAST else None
            return _Options(form, NOUL_OPTIONS, "observed", "the replies are yes or no", doubt=doubt)
    return None


def _has(field: str, call: Call) -> bool:
    if field in TEXT_FIELDS:
        return call.reply is not None and TOOL not in call.parts.values
    return bool(call.parts.values.get(field))


def _are_levels(options: tuple[str, ...]) -> bool:
    """Three or more small whole numbers, each one above the last."""
    first = options[0]
    return (
        len(options) > 2 and first in ("0", "1") and options == tuple(str(int(first) + n) for n in range(len(options)))
    )
