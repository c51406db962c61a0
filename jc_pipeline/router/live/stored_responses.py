"""Chains of `previous_response_id`: the history that a request leaves out, and our replies that no provider holds."""

import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from jc_pipeline.core.atomic import private_folder
from jc_pipeline.core.dialects.values import Record, as_text, listed, mapping
from jc_pipeline.core.routing_marks import ROUTED
from jc_pipeline.core.secrets import json_without_secrets
from jc_pipeline.router.forms import Unwritable
from jc_pipeline.router.recent import MIB, Recent

PREVIOUS = "previous_response_id"
_FOLDER = "replies"
_OUR_ID = re.compile(rf"[a-z]+_{ROUTED}([0-9a-f]{{36}})(\d\d)?")
_DAY_S = 86_400
_KEPT_DAYS = 30  # as long as OpenAI keeps its own
# Most agents send the whole history each time, and need none of it remembered.
_BYTES_AT_FIRST, _BYTES_ONCE_CHAINED = 4 * MIB, 32 * MIB


class _Link(msgspec.Struct, array_like=True):
    task_id: str
    previous: str | None  # always a response that the provider holds
    given: list[Any]
    output: list[Any]


class Chains:
    """The provider's responses are remembered for a while. Ours are files, for any worker and after a restart."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / _FOLDER
        self._theirs: Recent[str, bytes] = Recent(_BYTES_AT_FIRST, lambda _, link: 80 + len(link))
        self._lock = threading.Lock()

    def task_of(self, request: Record) -> str | None:
        link = self._link(request.get(PREVIOUS))
        return link.task_id if link else None

    def for_provider(self, request: Record) -> Record:
        """With our replies written out in place of their ids. It is the same object if it names none."""
        items = _input_of(request)
        ours = self._link(request[PREVIOUS]) if ROUTED in as_text(request.get(PREVIOUS)) else None
        if not (ours or any(map(_is_ours, items))):
            return request
        if ours:
            items = [*ours.given, *ours.output, *items]
            request = {key: value for key, value in (request | {PREVIOUS: ours.previous}).items() if key != PREVIOUS}
            request |= {PREVIOUS: ours.previous} if ours.previous else {}
        return request | {"input": [self._written_out(item) if _is_ours(item) else item for item in items]}

    def whole(self, request: Record) -> Record:
        """With all its history as input. If some of that is not known here, it is the same object."""
        links, previous = list[_Link](), request.get(PREVIOUS)
        if previous:
            self._theirs.most_bytes = _BYTES_ONCE_CHAINED
        while previous:
            if (link := self._link(previous)) is None or len(links) > 10_000:
                return request
            links.append(link)
            previous = link.previous
        if not links:
            return request
        items = [item for link in reversed(links) for item in (*link.given, *link.output)] + _input_of(request)
        return {key: value for key, value in request.items() if key != PREVIOUS} | {"input": items}

    def remember(self, task_id: str, request: Record, response: Record) -> None:
        link = _encoded(task_id, request, response)
        with self._lock:
            self._theirs.put(as_text(response.get("id")), link)

    def store(self, token: str, task_id: str, request: Record, response: Record) -> None:
        """Raises OSError or Unwritable, and then the reply must not be given."""
        file, link = self._file_of(token), _encoded(task_id, request, response)
        if json_without_secrets(link) is not link:
            raise Unwritable  # the provider must later get the turn as it was, and a secret may not be on disk
        if not file.parent.exists():
            private_folder(file.parent)
            threading.Thread(target=self._prune, daemon=True).start()
        with open(file, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stored:
            stored.write(link)

    def _link(self, response_id: Any) -> _Link | None:
        if ours := _OUR_ID.fullmatch(as_text(response_id)):
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(self._file_of(ours[1]).read_bytes(), type=_Link)
        with self._lock:
            content = self._theirs.get(as_text(response_id))
        return msgspec.json.decode(content, type=_Link) if content else None

    def _written_out(self, item: Record) -> Record:
        if is_reference(item):
            link = self._link(item["id"])
            item = next((each for each in link.output if each["id"] == item["id"]), item) if link else item
        if item.get("role") == "assistant":  # as an output message it would need an id
            parts = item.get("content")
            text = parts if isinstance(parts, str) else "".join(as_text(part.get("text")) for part in listed(parts))
            return {"role": "assistant", "content": text}
        return item if is_reference(item) else {key: value for key, value in item.items() if key != "id"}

    def _file_of(self, token: str) -> Path:
        return self._folder / token[:4] / token

    def _prune(self) -> None:
        oldest = f"{int(time.time() // _DAY_S) - _KEPT_DAYS:04x}"
        for day in self._folder.glob("*"):
            if day.name < oldest:
                shutil.rmtree(day, ignore_errors=True)


def new_token(task_id: str) -> str:
    """What the ids of one local reply are made from. It tells the day and the task, by which its file is removed."""
    return f"{int(time.time() // _DAY_S):04x}{_task_digest(task_id)}{secrets.token_hex(10)}"


def forget_replies(folder: Path, task_ids: Collection[str]) -> None:
    doomed = set(map(_task_digest, task_ids))
    for file in (folder / _FOLDER).glob("*/*"):
        if file.name[4:16] in doomed:
            file.unlink()


def is_reference(item: Any) -> bool:
    return type(item) is dict and "id" in item and item.keys() <= {"id", "type"}


def _task_digest(task_id: str) -> str:
    return xxh3_64_hexdigest(task_id.encode())[:12]


def _is_ours(item: Any) -> bool:
    return ROUTED in as_text(mapping(item).get("id"))


def _input_of(request: Record) -> list[Any]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else listed(given)


def _encoded(task_id: str, request: Record, response: Record) -> bytes:
    link = _Link(task_id, request.get(PREVIOUS), _input_of(request), listed(response.get("output")))
    return msgspec.json.encode(link)
