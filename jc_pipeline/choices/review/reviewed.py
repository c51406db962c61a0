"""The choices as the reviewer left them. choices.yaml is the only record of approval, and is read every time."""

import difflib
from collections.abc import Collection, Iterable
from typing import NoReturn

import msgspec

from jc_pipeline.choices.detect.look_ups import writing_options
from jc_pipeline.choices.inventory import Inventory, Site, load_inventory, place
from jc_pipeline.choices.question_text import question_text
from jc_pipeline.choices.review.file import Entry, read_entries, read_review, write_review
from jc_pipeline.choices.review.merging import edited_keys
from jc_pipeline.choices.review.whole_calls import written_by
from jc_pipeline.core.choice import ORIGIN, Choice
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.options import JOINER, matcher
from jc_pipeline.core.questions import NOUL_OPTIONS, Question, QuestionType
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CHOICES

ALL = "all"
_STATE_CHARS = 40_000


def approved_ids(study: Study) -> set[str]:
    return {name for name, entry in read_entries(study).items() if entry.approve}


def reviewed_choices(study: Study) -> dict[str, Choice]:
    """Every choice in choices.yaml, approved or not, by id."""
    return _choices(study, read_entries(study), load_inventory(study))


def choices_by_site(study: Study) -> dict[str, list[Choice]]:
    sites: dict[str, list[Choice]] = {}
    for choice in reviewed_choices(study).values():
        sites.setdefault(choice.site, []).append(choice)
    return sites


def whole_call_sites(study: Study, api: str) -> dict[str, list[Choice]]:
    """The sites where that kind of candidate writes the whole reply, by the id of the choice that stands for it."""
    sites = choices_by_site(study).values()
    return {choice.id: site for site in sites for choice in site if choice.approved and api in choice.written_by}


def set_approval(study: Study, ids: Iterable[str], approve: bool | None) -> list[str]:
    """Returns the ids that changed. `all` stands for every undecided choice: it undoes no decision."""
    changed = write_approval(study, ids, approve)
    sync_choices(study)
    return changed


def write_approval(study: Study, ids: Iterable[str], approve: bool | None) -> list[str]:
    """To choices.yaml alone, which does not wait for a run."""
    with study.locked("choices"):
        document, entries = read_review(study)
        undecided = [name for name, entry in entries.items() if entry.approve is None]
        ids = list(dict.fromkeys(each for name in ids for each in (undecided if name == ALL else [name])))
        for name in ids:
            if name not in entries:
                refuse_unknown(study, name, entries)
        _choices(study, entries, load_inventory(study))
        changed = [name for name in ids if entries[name].approve is not approve]
        for name in changed:
            document["choices"][name]["approve"] = msgspec.json.encode(approve).decode()
            document["choices"][name].pop("notice", None)
        if changed:
            write_review(study, document)
    return changed


def refuse_unknown(study: Study, name: str, known: Collection[str]) -> NoReturn:
    close = difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean {close[0]}?" if close else "`jcp approve --list` shows the ids."
    raise InputError(f"{study.choices_file} has no choice {name!r}. {advice}")


def sync_choices(study: Study) -> None:
    """Bring the `choices` table in line with choices.yaml."""
    from jc_pipeline.study.store import frame_of

    with study.locked():
        inventory = load_inventory(study)
        rows = (
            {
                "choice_id": choice.id,
                "origin": ORIGIN,
                "site": choice.site,
                "field": choice.field,
                "type": choice.question.type,
                "question": choice.question.instructions,
                "definition": msgspec.json.encode(choice.question).decode(),
                "options": list(choice.question.options),
                "options_from": choice.options_from,
                "cases": inventory.sites.get(choice.site, Site()).cases(choice.field),
                "approved": choice.approved,
                "writes": bool(choice.writes),
                "never_route": list(choice.never_route),
                "option_budgets": _json_or_null(choice.option_budgets),
                "miss_budgets": _json_or_null(choice.miss_budgets),
                "may_fit": choice.may_fit,
            }
            for choice in _choices(study, read_entries(study), inventory).values()
        )
        study.tables.write(CHOICES, frame_of(CHOICES, rows), ORIGIN)


def _json_or_null(budgets: dict[str, float]) -> str | None:
    return msgspec.json.encode(budgets).decode() if budgets else None


def _choices(study: Study, entries: dict[str, Entry], inventory: Inventory) -> dict[str, Choice]:
    detected = {place(found.choice.site, found.choice.field): found for found in inventory.found}
    choices: dict[str, Choice] = {}
    owners: dict[str, str] = {}
    for name, entry in entries.items():
        key = place(entry.site, entry.field)
        if owners.setdefault(key, name) != name:
            raise InputError(f"{study.choices_file}: {owners[key]} and {name} have the same site and field. Keep one.")
        found, site = detected.get(key), inventory.sites.get(entry.site, Site())
        choice = _choice(name, entry, found.choice if found else None, site)
        if site.template.most_turns != 1 and not inventory.whole_states:
            template = msgspec.structs.replace(site.template, most_chars=_STATE_CHARS)
            choice = msgspec.structs.replace(choice, template=template)
        if entry.whole_call and found:
            beside = [other for other in entries.values() if other.site == entry.site]
            choice = msgspec.structs.replace(choice, written_by=written_by(entry, beside, found.whole))
        never = [option for typed in entry.never_route for option in _holding(study, choice, typed)]
        choices[name] = msgspec.structs.replace(
            choice,
            never_route=tuple(dict.fromkeys(never)),
            option_budgets=_by_option(study, choice, entry.option_budgets),
            miss_budgets=_by_option(study, choice, entry.miss_budgets),
        )
    return choices


def _by_option(study: Study, choice: Choice, budgets: dict[str, float]) -> dict[str, float]:
    loosest_first = sorted(budgets.items(), key=lambda item: -item[1])
    return {option: budget for typed, budget in loosest_first for option in _holding(study, choice, typed)}


def _holding(study: Study, choice: Choice, typed: str) -> list[str]:
    """The option that was meant, and every pick of several at once that includes it."""
    options = choice.question.options
    meant = matcher(options).whole(typed)
    if meant is None and not choice.options_vary:
        raise InputError(
            f"{study.choices_file}: {choice.id} limits {typed!r}, which is not among its options "
            f"({', '.join(options[:12])}). Correct the name or remove it."
        )
    return [meant or typed, *(option for option in options if JOINER in option and meant in option.split(JOINER))]


def _choice(name: str, entry: Entry, detected: Choice | None, site: Site) -> Choice:
    options = tuple(entry.options) or NOUL_OPTIONS
    kind: QuestionType = "score" if entry.type == "score" else "choice"
    if entry.type in (None, "noul") and set(options) == set(NOUL_OPTIONS):
        kind, options = "noul", NOUL_OPTIONS
    known = detected.question.descriptions if detected else {}
    meanings = {option: entry.options.get(option) or known.get(option) for option in options}
    question = Question(
        kind,
        entry.question.strip() or question_text(site.template, entry.field),
        options,
        {option: meaning for option, meaning in meanings.items() if meaning},
    )
    return Choice(
        id=name,
        site=entry.site,
        field=entry.field,
        question=question,
        options_from=detected.options_from if detected and "options" not in edited_keys(entry) else "reviewer",
        template=site.template,
        options_vary=bool(detected and detected.options_vary),
        menu_lead=detected.menu_lead if detected else None,
        beside=site.beside,
        writes=writing_options(entry.field, options),
        approved=entry.approve,
        rest_unused=entry.rest_unused,
        prose=entry.prose,
        may_fit=entry.may_fit,
        look_ups=entry.look_ups,
        writes_allowed=entry.writes_allowed,
    )
