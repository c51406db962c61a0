import re
from pathlib import Path

import typer

from jc_pipeline import cli
from jc_pipeline.cli.main import build_app

NOT_COMMANDS = {"__init__", "main", "options", "outcome", "scan_options"}


def test_help_lists_every_command_once_with_the_main_path_first(jcp):
    listing = jcp("--help").stdout.partition("From traces to a policy, in order:\n")[2]
    listed = [line.split()[0] for line in listing.splitlines() if line.startswith("  ") and line[2] != " "]
    modules = {path.stem for path in Path(cli.__file__).parent.glob("*.py")} - NOT_COMMANDS
    assert listed[:6] == ["demo", "import", "approve", "run", "report", "export"]
    assert sorted(listed) == sorted(name.rstrip("_") for name in modules)
    assert "..." not in listing


def test_no_usage_line_repeats_its_brackets_or_dots():
    group = typer.main.get_command(build_app())
    for name, command in group.commands.items():
        assert not re.search(r"\[\[|\.\.\..\.\.\.", command.get_usage(typer.Context(command, info_name=name)))
