"""Stable digests, for ids and for telling whether work is up to date."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import xxhash


def digest(*values: object) -> str:
    """32 hex digits for any JSON-like values. The order of an object's keys does not count."""
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(values, order="sorted", enc_hook=str))


def file_stamp(paths: Iterable[Path]) -> str:
    """Changes when one of the files is added, removed or rewritten."""
    stats = ((path.name, path.stat()) for path in sorted(paths) if path.is_file())
    return digest([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])
