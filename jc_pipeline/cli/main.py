"""The `jcp` command. A module here defines `command`: a function, or a Typer group."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import note

JOBS = {
    "From traces to a policy, in order": ("demo", "import", "approve", "run", "report", "export"),
    "Look into a study": ("ui", "show", "trace", "sql", "attach", "label", "forget"),
    "Beside a running agent": ("shadow", "replay", "suite"),
    "Models": ("probe", "ask", "models"),
    "Check a table": ("scan", "preview", "review", "compare", "formats", "tables"),
    "Several machines": ("worker",),
}
COMMANDS = tuple(name for names in JOBS.values() for name in names)
_SERVERS = frozenset(("shadow", "ui", "worker"))


class _ByJob(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [name for name in COMMANDS if name in self.commands]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [
                        (f"{name:7}", self.commands[name].get_short_help_str(200))
                        for name in names
                        if name in self.commands
                    ]
                )


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(cls=_ByJob, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def jcp() -> None:
        """Find the small choices in an agent's traces and prove which a smaller model can take over.

        Start with `jcp demo`. A study is the folder that holds one agent's traces, choices, answers and report.
        """

    for name in names:
        module = f"jc_pipeline.cli.{'import_' if name == 'import' else name}"
        command = import_module(module).command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    named = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    if _SERVERS.isdisjoint(named):
        gc.set_threshold(50_000)  # at the usual 700, looking for cycles takes up to a fifth of a command
    atexit.register(gc.freeze)  # as does a last look among the libraries, on the way out of a quick one
    try:
        build_app(named or COMMANDS)(prog_name="jcp")
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        expected = isinstance(error, JcpError)
        if damage := _damage(thorough=not expected):
            note(f"Error: {error}\n{damage}" if expected else f"Error: {damage}")
        elif expected:
            note(f"Error: {error}")
        elif isinstance(error, OSError):
            note(f"Error: {error}. Nothing that was saved is lost: put that right and run the command again.")
        else:
            raise
        sys.exit(error.exit_code if isinstance(error, JcpError) else 1)


def _damage(thorough: bool) -> str | None:
    from jc_pipeline.study.damage import damage_in
    from jc_pipeline.study.folder import Study

    return damage_in(Study.last_opened, thorough) if Study.last_opened else None
