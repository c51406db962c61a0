"""Brings a new detection into choices.yaml. What the reviewer edited stays; the rest follows the evidence."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from jc_pipeline.choices.inventory import Found, Inventory, place
from jc_pipeline.choices.review.evidence_text import described
from jc_pipeline.choices.review.file import HEADER, Entry, read_review, write_review
from jc_pipeline.choices.review.whole_calls import proposals
from jc_pipeline.choices.sites.learning_templates import sentences
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.options import ABSENT, JOINER, REPLY
from jc_pipeline.core.replies.fields import TEXT_FIELDS, name_of
from jc_pipeline.core.variables import MARK, masked
from jc_pipeline.study.folder import Study
from jc_pipeline.study.trial_folders import routed_choices

_NEW_WORDING = "the wording of its prompts has changed."
_TRACKED = ("field", "type", "options", "question")
_UNSAFE_IN_BLOCK = re.compile(r"[^\n\t -~\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\uff00-\ufffd\U00010000-\U0010ffff]")


def merge_review(study: Study, before: Inventory, now: Inventory) -> list[str]:
    """Returns what the reviewer should be told."""
    with study.locked("choices"):
        document, entries = read_review(study)
        as_read = digest(document)
        if not study.choices_file.exists():
            document.yaml_set_start_comment(HEADER)  # type: ignore[attr-defined]
        if not entries:
            document["choices"] = CommentedMap()
        nodes = document["choices"]
        earlier, proposed = before.proposed(), now.proposed()
        notices = []
        for name, entry in entries.items():
            key = place(entry.site, entry.field)
            found = proposed.pop(key, None)
            notice = _site_notice(entry, before, now)
            if notice and found and entry.approve and _outlasts_rewording(study, name, entry):
                notices.append(f"{name} stays approved, and must be proven again: {notice}")
                notice = None
            if found and entry.detected:
                notice = notice or _change_notice(entry, earlier.get(key), found.choice)
                _refresh(nodes[name], found, edited_keys(entry), now)
                # An approval covers what was proposed at the time, so nothing is added under it.
                if entry.approve is None or (notice and entry.approve):
                    _propose(nodes[name], found, _as_proposed(entry, earlier.get(key)))
            elif entry.detected and _untouched(entry, earlier.get(key)):
                del nodes[name]
                continue
            elif entry.detected and key in earlier and entry.site in now.sites:
                notice = "the replies no longer look like a closed set."
            if notice and entry.approve:
                nodes[name]["approve"] = "null"
                nodes[name].insert(1, "notice", _quoted(f"Approval was withdrawn: {notice}"))
                notices.append(f"{name} needs approval again: {notice}")
            if entry.site not in now.sites and entry.approve is not False:
                notices.append(f"{name}: no call comes from a site named {entry.site!r}. `jcp show` names the sites.")
        for found in proposed.values():
            node = CommentedMap(approve="null", site=_quoted(found.choice.site))
            _refresh(node, found, (), now)
            _propose(node, found, proposals(found))
            nodes[_new_id(found.choice, nodes)] = node
        if digest(document) != as_read:
            write_review(study, document)
    return notices


def _outlasts_rewording(study: Study, name: str, entry: Entry) -> bool:
    """A choice that is live is tested again unasked. What the reviewer called unused may no longer be."""
    return not (entry.rest_unused or entry.prose) and name in routed_choices(study)


def edited_keys(entry: Entry) -> set[str]:
    current = _fingerprints(entry.field, entry.type, tuple(entry.options), entry.question)
    detected = dict(zip(_TRACKED, entry.detected.split("-"), strict=False))
    edited = {key for key, fingerprint in zip(_TRACKED, current, strict=True) if detected.get(key) != fingerprint}
    return edited | {"options"} if any(entry.options.values()) else edited


def _fingerprints(field: str, kind: str | None, options: tuple[str, ...], question: str) -> list[str]:
    # Editors trim and re-wrap lines, which is no edit of the wording.
    return [digest(value)[:6] for value in (field, kind, options, question.split())]


def _as_proposed(entry: Entry, earlier: Found | None) -> list[str]:
    return [key for key, value in proposals(earlier).items() if getattr(entry, key) == value]


def _propose(node: CommentedMap, found: Found, keys: Collection[str]) -> None:
    for key in keys:
        value = proposals(found)[key]
        if not value:
            node.pop(key, None)
            continue
        written = "true" if isinstance(value, bool) else _listed(value)
        if key in node:
            _put(node, key, written)
        else:
            node.insert(list(node).index("evidence"), key, written)


def _listed(names: Collection[str]) -> CommentedSeq:
    listed = CommentedSeq(map(DoubleQuotedScalarString, names))
    listed.fa.set_flow_style()
    return listed


def _untouched(entry: Entry, earlier: Found | None) -> bool:
    written = {*_TRACKED, *_as_proposed(entry, earlier), "approve", "site", "notice", "evidence", "detected"}
    added = entry.model_fields_set - written
    return entry.approve is None and not added and not edited_keys(entry)


def _refresh(node: CommentedMap, found: Found, edited: Collection[str], inventory: Inventory) -> None:
    choice, question = found.choice, found.choice.question
    options = _listed(question.options)
    fresh = _fingerprints(choice.field, question.type, question.options, question.instructions)
    old = dict(zip(_TRACKED, node.get("detected", "").split("-"), strict=False))
    marks = dict(zip(_TRACKED, fresh, strict=True))
    values: dict[str, Any] = {"field": _quoted(choice.field), "type": question.type, "options": options}
    values["question"] = _block(question.instructions)
    for key, value in values.items():
        if key in edited:
            marks[key] = old.get(key, "")
        elif old.get(key) != marks[key]:
            _put(node, key, value)
        if key == "options":
            _put(node, "evidence", CommentedMap({k: _quoted(v) for k, v in described(found, inventory).items()}))
    node["detected"] = "-".join(marks.values())


def _put(node: CommentedMap, key: str, value: Any) -> None:
    """The parser hangs a comment that follows a block on the block's last item, so that comment is moved over."""
    old = node.get(key)
    if isinstance(old, CommentedMap) and isinstance(value, CommentedMap):
        for gone in [name for name in old if name not in value and name not in old.ca.items]:
            del old[gone]
        old.update(dict.fromkeys(old, "") | value)
    elif isinstance(old, CommentedSeq) and isinstance(value, CommentedSeq):
        for index, item in enumerate(value):
            if index < len(old):
                old[index] = item
            else:
                old.append(item)
        del old[len(value) :]
    else:
        node[key] = value


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z][\w .,:;%()$/+-]*[\w.)%]", text) and ": " not in text
    return (
        text
        if plain and text.lower() not in ("yes", "no", "on", "off", "true", "false", "null")
        else DoubleQuotedScalarString(text)
    )


def _block(text: str) -> Any:
    return DoubleQuotedScalarString(text) if _UNSAFE_IN_BLOCK.search(text) else LiteralScalarString(text)


def _site_notice(entry: Entry, before: Inventory, now: Inventory) -> str | None:
    """Wording that more tasks reveal in the user's turn was there all along. Any other change is a new prompt."""
    if entry.site not in before.sites or entry.site not in now.sites:
        return None
    if before.sites[entry.site].variables != now.sites[entry.site].variables:
        return None  # the reviewer's own doing
    old, new = before.sites[entry.site].template, now.sites[entry.site].template
    was, is_now = masked(old.wording), new.wording
    lost = any(sentence not in is_now for sentence in sentences(was))
    gained = any(sentence not in was and MARK not in sentence for sentence in sentences("\n".join(new.system.pieces)))
    return _NEW_WORDING if lost or gained else None


def _change_notice(entry: Entry, earlier: Found | None, choice: Choice) -> str | None:
    """Options that are only seen in use, or that each call sets, may grow under an approval. Declared ones may not."""
    edited = edited_keys(entry)
    if "type" not in edited and entry.type != choice.question.type:
        return f"it is now a {choice.question.type}, no longer a {entry.type}."
    if not earlier and "question" not in edited and entry.question.split() != choice.question.instructions.split():
        return _NEW_WORDING
    known = earlier.choice.question.options if earlier else () if "options" in edited else tuple(entry.options)
    old, new = (
        {option for option in options if JOINER not in option and option not in (ABSENT, REPLY)}
        for options in (known, choice.question.options)
    )
    if not known or old == new or (choice.options_vary and earlier and earlier.choice.options_vary):
        return None
    if old < new and (earlier or Found(choice)).choice.options_from == "observed":
        return None
    return f"its options have changed ({', '.join(sorted(old ^ new)[:8])})."


def _new_id(choice: Choice, taken: Collection[str]) -> str:
    site = _slug(choice.site) or f"site-{digest(choice.site)[:6]}"
    field = name_of(choice.field).removesuffix(".answer").removesuffix(".value")
    wanted = site if choice.field in TEXT_FIELDS else f"{site}.{_slug(field) or digest(field)[:6]}"
    names = (wanted if number == 1 else f"{wanted}-{number}" for number in range(1, len(taken) + 3))
    return next(name for name in names if name not in taken and name not in ("all", "true", "false", "null"))


def _slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9_.]+", "-", plain)[:48].strip("-.")
