"""Suite files of JevBench, Kev, SemIf and stuntdouble. Each item is known by its keys."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs.files import json_objects
from jc_pipeline.models.wire import systemone
from jc_pipeline.models.wire.validation import as_text, member
from jc_pipeline.shadow.labels import truth_of
from jc_pipeline.shadow.records import Record

Item = dict[str, Any]


def suite_record(site: str, item_id: Any, request: Any, labels: Any, group: Any = None, kind: Any = None) -> Record:
    """Raises ValueError if it is not a request, or if a label is none of its question's options."""
    asked = systemone.decode_request(request)
    if asked.state is None or asked.images:
        raise ValueError("it has no state, or one with images")
    given = {name: member(labels, name) for name in asked.questions if member(labels, name) is not None}
    for name, label in given.items():
        if truth_of(label, asked.questions[name]) is None:
            raise ValueError(f"the label for {name} is none of its options")
    content = digest(asked)[:8]
    name = as_text(item_id) or site
    return Record(
        f"{name}-{content}",
        site=site,
        task=as_text(group) or as_text(item_id) or None,
        state=asked.state,
        questions=asked.questions,
        labels=given,
        suite=True,
        slice=as_text(kind) or None,
    )


def read_suite_file(path: Path) -> Iterator[Record]:
    site = path.name.removesuffix(".gz").rpartition(".")[0] or path.name
    for line, item in json_objects(path, msgspec.json.decode):
        try:
            yield _record(site, item)
        except ValueError as error:
            raise InputError.at(path, line, f"{error}. Correct or remove the item.") from None


def _record(site: str, item: Any) -> Record:
    if isinstance(member(item, "star"), dict):
        raise ValueError("this is a file of records, which `jcp run` and `jcp replay` read, not a suite")
    if isinstance(member(item, "request"), dict):
        return _stuntdouble(site, item)
    if isinstance(member(item, "questions"), dict):
        return _kev(site, item)
    if isinstance(member(item, "question"), dict):
        return _jevbench(site, item)
    if isinstance(member(item, "options"), list):
        return _semif(site, item)
    raise ValueError("not an item of JevBench (question), Kev (questions), SemIf (options) or stuntdouble (request)")


def _stuntdouble(site: str, item: Item) -> Record:
    meta = item.get("meta")
    kind = member(meta, "family") or member(meta, "src")
    return suite_record(site, item.get("id"), item["request"], item.get("label"), member(meta, "group"), kind)


def _kev(site: str, item: Item) -> Record:
    labels = {name: member(question, "label") for name, question in item["questions"].items()}
    meta = item.get("_meta")
    return suite_record(site, member(meta, "id"), item, labels, member(meta, "group_id"), member(meta, "source"))


def _jevbench(site: str, item: Item) -> Record:
    request = {"state": item.get("state"), "questions": {"answer": item["question"]}}
    label = item.get("expected")
    if label is not None and item.get("distribution"):
        label = {"selected": label, "distribution": item["distribution"]}
    return suite_record(site, item.get("id"), request, {"answer": label}, item.get("group"), item.get("family"))


def _semif(site: str, item: Item) -> Record:
    criteria = {as_text(member(option, "id")): member(option, "description") for option in item["options"]}
    if "" in criteria or len(criteria) < len(item["options"]):
        raise ValueError("each option needs an id of its own")
    question = {"type": "choice", "instructions": item.get("question"), "criteria": criteria}
    request = {"state": item.get("state"), "questions": {"answer": question}}
    return suite_record(site, item.get("id"), request, {"answer": item.get("expected")})
