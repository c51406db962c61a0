"""The template environment that every page shares. Whatever it is given is escaped."""

import re
import shlex
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from jc_pipeline.core import figures

_WITHOUT_A_STUDY = {"trace", "probe", "models", "formats", "tables"}
_COMMAND = Markup('<span class="command">{} <button type="button" class="copy">Copy</button></span>')


@cache
def shared_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("jc_pipeline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        {name: getattr(figures, name) for name in ("percent", "usd", "number", "duration", "threshold", "counted")}
    )
    environment.filters.update(with_code=_with_code, command=_command, quoted=shlex.quote, breakable=_breakable)
    return environment


@pass_context
def _with_code(context: Context, text: str) -> Markup:
    """Shows `this` as code, and `jcp this` as a command."""

    def code(piece: str) -> Markup:
        try:
            words = shlex.split(piece)
        except ValueError:
            words = []
        is_command = (
            len(words) > 1 and words[0] == "jcp" and words[1] not in _WITHOUT_A_STUDY and "--study" not in words
        )
        return _command(context, words[1:]) if is_command else _code(piece)

    pieces = enumerate(re.sub(r"(`jcp [^`]*`)\.$", r"\1", text).split("`"))  # no full stop after a button
    return Markup().join(code(piece) if index % 2 else piece for index, piece in pieces)


@pass_context
def _command(context: Context, arguments: list[str]) -> Markup:
    """A command that works from any folder, with a button that copies it."""
    return _COMMAND.format(_code(command_line(arguments, context["study_folder"])))


def _code(text: str) -> Markup:
    """Each word is kept in one piece, so that a line never breaks inside --study."""
    return Markup("<code>{}</code>").format(Markup(" ").join(map(Markup("<span>{}</span>").format, text.split(" "))))


def _breakable(name: str) -> Markup:
    return Markup("<wbr>").join(re.split(r"(?<=[._@])", name))


def command_line(arguments: list[str], study_folder: Path | None) -> str:
    """Options go before any `--`. A page that is made for sharing does not say where the study is."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return shlex.join(["jcp", *arguments[:end], "--study", str(study_folder or "DIR"), *arguments[end:]])


def render(template: str, **values: object) -> str:
    return shared_environment().get_template(template).render(**values)
