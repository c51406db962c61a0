"""The `jcp` command. A module here defines `command`: a function, or a Typer group."""

import sys
from importlib import import_module

import typer

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import note

COMMANDS = (
    *("demo", "import", "show", "trace", "approve", "run", "report", "sql", "ui", "attach", "label", "export"),
    *("probe", "ask", "models"),
    *("shadow", "replay", "suite"),
    *("scan", "preview", "review", "compare", "formats", "tables"),
    *("forget", "worker"),
)


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def jcp() -> None:
        """Find the small choices in an agent's traces and prove which a smaller model can take over."""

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
