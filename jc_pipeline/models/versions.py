"""Which checkpoint is behind a name. Replies say so, and what they last said is remembered beside the cache."""

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest
from jc_pipeline.models.wire.validation import as_text, member

_PINNED = re.compile(r"(\d+\.\d+\.\d+|\d{4}-?\d\d-?\d\d)$")


class LastSeen(msgspec.Struct, frozen=True, omit_defaults=True):
    reported: str | None = None  # the name in the latest reply
    listing: str | None = None  # a digest of what the server lists for the model
    weights: str | None = None  # a digest of the part of that which identifies the weights
    confirmed_at: float = 0.0


class Versions:
    def __init__(self, asked_for: str, folder: Path | None) -> None:
        self.asked_for = asked_for
        self.watched: str | None = None
        self.seen = LastSeen()
        self._file = file = folder and folder / "version.json"
        if file is not None and file.exists():
            with suppress(msgspec.DecodeError):
                self.seen = msgspec.json.decode(file.read_bytes(), type=LastSeen)

    @property
    def pinned(self) -> bool:
        """A release number or a date names one checkpoint for good."""
        return self.seen.reported == self.asked_for and bool(_PINNED.search(self.asked_for))

    @property
    def known(self) -> str | None:
        return self.seen.reported and self.named(self.seen.reported)

    def named(self, reported: str) -> str:
        return "@".join(part for part in (reported, self.seen.weights, self.watched) if part)

    def replied(self, reported: str | None) -> str:
        """Note the name in a good reply, and return the version that gave it."""
        reported = reported or self.seen.reported or self.asked_for
        if reported != self.seen.reported or time.time() - self.seen.confirmed_at > 60:
            self._remember(replace(self.seen, reported=reported, confirmed_at=time.time()))
        return self.named(reported)

    def listed(self, listing: Any) -> bool:
        """Note a server's list of models. Return whether it shows that the name still means what it did."""
        if listing is None:
            return self.seen.reported == self.asked_for
        by_name = listed_models(listing)
        own = by_name.get(self.asked_for) or by_name.get(f"{self.asked_for}:latest")
        own = own or (next(iter(by_name.values())) if len(by_name) == 1 else {})
        weights = _weights(own)
        facts = [own.get(name) for name in ("id", "name", "version", "release_date", "description")]
        now = replace(self.seen, listing=digest(facts, weights)[:12], weights=digest(weights)[:8] if weights else None)
        if self.seen.listing not in (None, now.listing):
            now = replace(now, reported=None)
        if now != self.seen:
            self._remember(now)
        return now.reported is not None and (now.reported == self.asked_for or now.reported in as_text(facts))

    def _remember(self, seen: LastSeen) -> None:
        self.seen = seen
        if self._file is not None:
            write_atomically(self._file, msgspec.json.encode(seen))


def listed_models(listing: Any) -> dict[str, dict[str, Any]]:
    """The entries of GET /v1/models by name, in OpenAI's shape or TypeSafe's."""
    entries = member(listing, "data") or member(listing, "models")
    entries = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    return {as_text(entry.get("id") or entry.get("name")): entry for entry in entries}


def _weights(entry: dict[str, Any]) -> list[Any]:
    """Local servers keep a name across checkpoints. Their `created` is the time of asking, except in Ollama."""
    facts = [
        entry.get("root") if entry.get("root") != entry.get("id") else None,  # vLLM: the folder that it loaded
        member(entry, "meta", "size"),  # llama.cpp
        entry.get("created") if entry.get("owned_by") == "library" else None,
        entry.get("digest"),
    ]
    return facts if any(facts) else []
