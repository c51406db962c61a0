"""Where the answers of a `client` with no `version` are kept. Nothing says that two such objects answer alike."""

import weakref
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from jc_pipeline.core.progress import note

# By id(), since clients need not be hashable, and equal ones need not be the same.
_folders: dict[int, TemporaryDirectory[str]] = {}
_held: dict[int, object] = {}


def own_cache(client: object) -> Path:
    """A folder that lasts as long as the object does."""
    key = id(client)
    if key not in _folders:
        note("Only this client object will reuse its answers. To keep them in the study, give it a `version`.")
        _folders[key], _held[key] = TemporaryDirectory(prefix="jcp-client-"), client
        with suppress(TypeError):  # one that cannot be watched stays held, so that its id is never another's
            weakref.finalize(client, lambda: _folders.pop(key).cleanup())
            del _held[key]
    return Path(_folders[key].name)
