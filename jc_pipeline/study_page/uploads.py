"""A file from the browser, put in exports/ as if it had been copied there."""

import filecmp
import tempfile
from collections.abc import AsyncIterable
from itertools import count
from pathlib import Path

from jc_pipeline.core.atomic import DRAFT_SUFFIX, private_folder
from jc_pipeline.core.errors import InputError
from jc_pipeline.study.folder import Study

_LONGEST_NAME = 200  # in bytes, which leaves room for a number


async def receive_export(study: Study, name: str, chunks: AsyncIterable[bytes]) -> Path:
    """It appears whole or not at all, and never replaces another file."""
    if not name.isprintable() or name[:1] in ("", ".") or Path(name).name != name or len(name.encode()) > _LONGEST_NAME:
        raise InputError(f"{name[:_LONGEST_NAME]!r} cannot be a file's name in exports/. Rename it.")
    folder = private_folder(study.exports)
    with tempfile.TemporaryDirectory(DRAFT_SUFFIX, ".", folder) as hidden:
        draft = Path(hidden) / name
        draft.touch(0o600)
        with draft.open("wb") as file:
            async for chunk in chunks:
                file.write(chunk)
        places = (folder / (f"{number}-{name}" if number > 1 else name) for number in count(1))
        place = next(path for path in places if not path.exists() or filecmp.cmp(path, draft, shallow=False))
        return place if place.exists() else draft.rename(place)
