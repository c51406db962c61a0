"""Notes and progress bars. Both go to stderr, which leaves stdout for results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Trace text must not be able to drive the terminal.
_CONTROLS = {code: "\ufffd" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"}

_listeners: list[Callable[[str], None]] = []


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
    for listener in _listeners:
        listener(printable(text))


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Meanwhile, every thread's notes also go to `listener`."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar by so many units. Only a terminal is shown the bar."""
    if not sys.stderr.isatty():
        yield lambda _units: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(label)), total=total)
        yield lambda units: bar.advance(task, units)
