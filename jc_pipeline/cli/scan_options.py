"""The options that scan, preview and compare share."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from jc_pipeline.core.errors import InputError

if TYPE_CHECKING:
    from jc_pipeline.study.settings.scan import ScanSettings

Texts = list[str] | None

FileArgument = Annotated[Path, Argument(metavar="FILE", help="A table, database or document. See `jcp formats`.")]
FormatOption = Annotated[str | None, Option(metavar="NAME", help="The file's format, where its name does not tell.")]
OutputOption = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write here, not to stdout.")]
KeepGoingOption = Annotated[
    bool, Option("--keep-going", help="Go on even if the model warns on nine in ten of the first fields.")
]
ThresholdOption = Annotated[
    float | None,
    Option("--threshold", "-t", min=0, max=1, help="The score from which a field has a warning. The default is 0.5."),
]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the fields of each dataclass parameter as options, and hand the command the filled dataclass."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: given.annotation for name, given in own.items() if is_dataclass(given.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [each for name, given in own.items() for each in members.get(name, {name: given}).values()]

    @wraps(command)
    def run(**values: Any) -> None:
        filled = {name: group(**{key: values.pop(key) for key in members[name]}) for name, group in groups.items()}
        command(**values, **filled)

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


@dataclass
class Asking:
    model: Annotated[
        str | None,
        Option(
            envvar="JCP_SCAN_MODEL",
            metavar="M",
            help="A name in the study or in `jcp models list`, a hosted one such as jev-1.13.0, or [NAME=]URL[,MODEL].",
        ),
    ] = None
    id_column: Annotated[str | None, Option(metavar="NAME", help="The column that names an entry.")] = None
    field: Annotated[
        Texts,
        Option("--field", "-f", metavar="NAME", help="A column or JSON Pointer; repeatable. The default is all."),
    ] = None
    optional_field: Annotated[Texts, Option(metavar="NAME", help="A field to check where an entry has it.")] = None
    relaxed: Annotated[bool, Option("--relaxed", help="Keep entries that lack some of the fields.")] = False
    guidance: Annotated[str | None, Option(metavar="TEXT", help="What makes a value right or wrong.")] = None
    guidance_file: Annotated[Path | None, Option(metavar="FILE", help="The guidance, from a file.")] = None
    exemplars: Annotated[Path | None, Option(metavar="FILE", help="A JSON list of judged entries to show.")] = None
    label: Annotated[
        Texts,
        Option(metavar="NAME[=TEXT]", help="A label and its meaning, in place of NORMAL and ANOMALY; repeatable."),
    ] = None
    anomaly_label: Annotated[str | None, Option(metavar="NAME", help="The label that is scored.")] = None
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Python that sets `config = Config(...)`, perhaps with a parser.")
    ] = None
    format: FormatOption = None
    format_option: Annotated[Texts, Option(metavar="KEY=VALUE", help="See `jcp formats NAME`; repeatable.")] = None
    table: Annotated[Texts, Option(metavar="NAME", help="A table, view or sheet; repeatable. The default is all.")] = (
        None
    )
    batch_size: Annotated[
        str, Option(metavar="N|auto", help="Entries in one request. More than one can change answers.")
    ] = "1"
    batch_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="The tokens that such a request may hold. The default is 48,000.")
    ] = None

    def settings(self, file: Path, **more: Any) -> "ScanSettings":
        from pydantic import ValidationError

        from jc_pipeline.study.settings.scan import ScanSettings

        if self.batch_size != "auto" and not (self.batch_size.isdecimal() and int(self.batch_size)):
            raise InputError("--batch-size is a whole number above 0, or auto.")
        if any("=" not in option for option in self.format_option or ()):
            raise InputError("Write --format-option as KEY=VALUE. `jcp formats NAME` lists the keys.")
        fields, optional = self.field or [], self.optional_field or []
        files = {"path": file, "config": self.config, "guidance_file": self.guidance_file, "exemplars": self.exemplars}
        given = {
            **{name: str(path) for name, path in files.items() if path},
            **{name: getattr(self, name) for name in ("model", "id_column", "guidance", "anomaly_label", "format")},
            "fields": [] if self.relaxed else fields,
            "optional_fields": fields + optional if self.relaxed else optional,
            "labels": {name: text or None for name, _, text in (label.partition("=") for label in self.label or ())},
            "format_options": dict(option.split("=", 1) for option in self.format_option or ()),
            "tables": self.table,
            "batch_size": self.batch_size,
            "batch_tokens": self.batch_tokens,
            **more,
        }
        try:
            json.dumps([given, *(str(path.resolve()) for path in files.values() if path)], ensure_ascii=False).encode()
            return ScanSettings.model_validate({name: value for name, value in given.items() if value is not None})
        except UnicodeError:
            raise InputError("A file's name or an option is not UTF-8. Rename the file, or retype it.") from None
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"--{str(first['loc'][0]).replace('_', '-')}: {first['msg']}.") from None


@dataclass
class Caching:
    cache: Annotated[Path | None, Option(metavar="PATH", help="Keep answers here, not in the study.")] = None
    no_cache: Annotated[bool, Option("--no-cache", help="Neither read nor keep answers.")] = False
    refresh: Annotated[bool, Option("--refresh", help="Ask again, and replace the answers that are kept.")] = False
