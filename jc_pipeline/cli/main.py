"""The `jcp` command. A module here defines `command`: a function, or a Typer group."""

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
    try:
        build_app(named or COMMANDS)(prog_name="jcp")
    except JcpError as error:
        note(f"Error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        note(f"Error: {error}. Nothing that was saved is lost: put that right and run the command again.")
        sys.exit(1)
