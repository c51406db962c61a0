"""A mapping of limited size, which forgets what was used longest ago."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

MIB = 1 << 20
_ENTRY_BYTES = 160  # its place in the mapping, and a small key


class Recent(Generic[Key, Value]):
    """`bytes_of` tells what else an entry takes, and must give the same each time. Its owner does the locking."""

    def __init__(self, most_bytes: int, bytes_of: Callable[[Key, Value], int] = lambda _key, _value: 0) -> None:
        self.most_bytes, self._bytes_of, self._bytes = most_bytes, bytes_of, 0
        self._entries: OrderedDict[Key, Value] = OrderedDict()

    def get(self, key: Key) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key]

    def put(self, key: Key, value: Value) -> Value:
        self.drop(key)
        self._entries[key] = value
        self._bytes += _ENTRY_BYTES + self._bytes_of(key, value)
        while self._bytes > self.most_bytes:
            self.drop(next(iter(self._entries)))
        return value

    def drop(self, key: Key) -> None:
        if key in self._entries:
            self._bytes -= _ENTRY_BYTES + self._bytes_of(key, self._entries.pop(key))
