"""Check every field of a table, and keep a review queue. Calling this package runs `api.scan`."""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    # Importing a subpackage binds its name in the parent, so `jc_pipeline.scan` can only ever be this module.
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        from jc_pipeline.scan.api import scan

        return scan(*arguments, **options)


sys.modules[__name__].__class__ = _Callable
