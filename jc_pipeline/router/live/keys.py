"""Which callers the upstream has lately accepted. Only a salted digest of their credentials is held, in memory."""

import hashlib
import re
import secrets
import threading
import time
from collections.abc import Iterable

from jc_pipeline.router.recent import MIB, Recent

_CREDENTIAL = re.compile(r"(?!idempotency).*(?:authorization|key|token|secret|organization|project)", re.I)
_TRUSTED_S = 600
_REFUSALS = (401, 402, 403)
_CALLERS_BYTES = 2 * MIB  # some 13,000 callers


class Keys:
    def __init__(self) -> None:
        self._salt = secrets.token_bytes(16)
        self._until: Recent[bytes, float] = Recent(_CALLERS_BYTES)
        self._lock = threading.Lock()

    def caller(self, upstream: str, query: str, headers: Iterable[tuple[str, str]]) -> bytes:
        """A key is good for one upstream, and may be in the query."""
        shown = sorted((name.lower(), value) for name, value in headers if _CREDENTIAL.match(name))
        return hashlib.blake2b(ascii((upstream, query, shown)).encode(), key=self._salt, digest_size=16).digest()

    def accepted(self, caller: bytes) -> bool:
        with self._lock:
            return time.monotonic() < (self._until.get(caller) or 0)

    def note(self, caller: bytes, status: int | None) -> None:
        with self._lock:
            if status == 200:
                self._until.put(caller, time.monotonic() + _TRUSTED_S)
            elif status in _REFUSALS:
                self._until.drop(caller)
