"""A file of payloads, one JSON line for each row of a part, from which single lines can be read cheaply.

It is ordinary zstd, so `zstdcat` prints it. The lines are compressed in small frames, and a skippable frame at the
start lists the first line and the offset of each.
"""

import io
import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from backports import zstd

from jc_pipeline.core.atomic import write_atomically

_FRAME_BYTES = 2**17
_SKIPPABLE = 0x184D2A50
_HEADER = struct.Struct("<II")


def write_lines(path: Path, lines: Sequence[bytes]) -> None:
    ends = list(accumulate(map(len, lines)))
    compressor, frames, starts = zstd.ZstdCompressor(-3), [], [0]
    while (start := starts[-1]) < len(lines):
        starts.append(bisect_right(ends, ends[start] + _FRAME_BYTES))
        frames.append(compressor.compress(b"\n".join([*lines[start : starts[-1]], b""]), compressor.FLUSH_FRAME))
    index = struct.pack(f"<{2 * len(starts)}I", *starts, *accumulate(map(len, frames), initial=0))
    write_atomically(path, b"".join([_HEADER.pack(_SKIPPABLE, len(index)), index, *frames]))


def read_lines(path: Path, numbers: Iterable[int] | None = None) -> Iterator[bytes]:
    """These lines, or all. Neighbours share the work of one frame."""
    with path.open("rb") as file:
        _magic, size = _HEADER.unpack(file.read(_HEADER.size))
        index = struct.unpack(f"<{size // 4}I", file.read(size))
        starts, offsets = index[: size // 8], index[size // 8 :]
        held, lines = None, []
        for number in range(starts[-1]) if numbers is None else numbers:
            frame = bisect_right(starts, number) - 1
            if frame != held:
                file.seek(_HEADER.size + size + offsets[frame])
                text = zstd.decompress(file.read(offsets[frame + 1] - offsets[frame]))
                held, lines = frame, io.BytesIO(text).readlines()  # several times faster than split
            yield lines[number - starts[frame]][:-1]
