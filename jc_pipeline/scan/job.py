"""A scan's settings made ready to run: its files read, its config merged and its models found."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs.files import read_text
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.scan.asking.assessor import Assessor
from jc_pipeline.scan.asking.client_caches import own_cache
from jc_pipeline.scan.asking.flood import FloodWatch
from jc_pipeline.scan.asking.named_models import named_model
from jc_pipeline.scan.config import Config, load_config, users_code
from jc_pipeline.scan.entries import Chunk, identify, numbered
from jc_pipeline.scan.readers.base import Reader
from jc_pipeline.scan.readers.documents import parse_json
from jc_pipeline.scan.readers.formats import existing, reader_for
from jc_pipeline.scan.selection import Entry, Selection
from jc_pipeline.study.folder import Study
from jc_pipeline.study.settings.scan import ScanSettings

FILE_SETTINGS = ("path", "config", "guidance_file", "exemplars")


class Job:
    """Relative paths start at `base`. An `offline` job contacts nothing, not even to find a URL's API."""

    def __init__(
        self,
        study: Study,
        settings: ScanSettings,
        *,
        base: Path = Path(),
        cache: Path | None = None,
        no_cache: bool = False,
        refresh: bool = False,
        offline: bool = False,
        config: Config | None = None,
        chunks: Iterable[Any] | None = None,
        client: Any = None,
    ) -> None:
        self.study, self.settings = study, settings
        self.named_files = {
            name: (base / Path(path).expanduser()) for name in FILE_SETTINGS if (path := getattr(settings, name))
        }
        self.files = [existing(path) for path in self.named_files.values()]
        self.path = self.named_files.get("path", Path())
        if settings.cheap and not self.path.is_file():
            raise InputError("A scan with a cheap model reads its entries twice. Save them in a file, and scan that.")
        self.config = self._merged(config)
        self.selection = Selection()
        self._cache = None if no_cache else _cache_folder(cache) if cache else study.cache
        self._refresh, self._offline, self._given, self._client = refresh, offline, chunks, client

    def _merged(self, config: Config | None) -> Config:
        settings, files = self.settings, self.named_files
        config = load_config(files["config"]) if "config" in files else config or Config()
        given: dict[str, Any] = settings.model_dump(
            include={"model", "guidance", "anomaly_label", "threshold"}, exclude_none=True
        )
        if "guidance_file" in files:
            if settings.guidance is not None:
                raise InputError("Give --guidance or --guidance-file, not both.")
            given["guidance"] = read_text(files["guidance_file"])
        if "exemplars" in files:
            try:
                given["exemplars"] = parse_json(read_text(files["exemplars"]))
            except (json.JSONDecodeError, RecursionError) as error:
                cause = "not valid JSON. It must be a list, as `jcp review exemplars` prints."
                raise InputError.at(files["exemplars"], getattr(error, "lineno", None), cause) from None
        if settings.labels:
            described = Config(labels=list(settings.labels)).descriptions
            criteria = {label: text or described.get(label) for label, text in settings.labels.items()}
            given |= {"labels": list(criteria), "criteria": criteria}
        config = replace(config, **given)
        config.validate()
        return config

    def entries(self) -> Iterator[Entry]:
        """Read the file from its start."""
        self.selection = Selection(self.settings.fields, self.settings.optional_fields, self.settings.limit)
        return self.selection.entries(self._chunks())

    def _chunks(self) -> Iterator[Chunk]:
        settings, parser = self.settings, self.config.parser
        if self._given is not None:
            yield from self._own(self._given)
            return
        if parser is None:
            parser = reader_for(self.path, settings.format, settings.format_options, settings.tables)
        elif settings.format or settings.format_options or settings.tables:
            raise InputError("--format, --format-option and --table do not apply to a parser of your own. Drop them.")
        if isinstance(parser, Reader):
            yield from replace(parser, id_column=settings.id_column or parser.id_column)(self.path)
        else:
            with users_code(self.named_files.get("config")):
                yield from self._own(parser(self.path))

    def _own(self, items: Iterable[Any]) -> Iterator[Chunk]:
        """A user's parser yields chunks, or just their data."""
        for number, item in enumerate(items, 1):
            if isinstance(item, Chunk):
                chunk = replace(item)
            elif hasattr(item, "id") and hasattr(item, "data"):  # jevotron's own Chunk
                chunk = Chunk(item.id, item.data, getattr(item, "fields", None), getattr(item, "source", None))
            else:
                chunk = numbered(
                    number, item, f"{self.path}:entry:{number}" if self.settings.path else f"entry {number}"
                )
            yield identify(chunk, self.settings.id_column) if self.settings.id_column else chunk

    @contextmanager
    def assessor(self, model: str | None = None, batch_size: int | str | None = None) -> Iterator[Assessor]:
        """Ask the scan's model, or another that is named the same way."""
        cache, client = self._cache, None if model else self._client
        if client is not None:
            name, settings = "client", ModelSettings(api="python", model=self.config.model)
            if cache and getattr(client, "version", None) is None:
                cache = own_cache(client)
        else:
            name, settings = named_model(self.study, model or self.config.model, offline=self._offline)
        evaluator = Evaluator(
            name,
            settings,
            root=self.study.root,
            cache=cache,
            wallet=Wallet.of(self.study),
            client=client,
            refresh=self._refresh,
        )
        # A cheap model that warns everywhere is simply not certified, and a threshold of 0 asks for just that.
        watch = None if model or self.settings.keep_going or not self.config.threshold else FloodWatch(name)
        size = batch_size or self.settings.batch_size
        with evaluator:
            yield Assessor(evaluator, self.config, size, self.settings.batch_tokens, watch)


def _cache_folder(path: Path) -> Path:
    """jevotron's --cache names a file. One that is there is left alone, and the answers go beside it."""
    return path.with_name(f"{path.name}.jcp") if path.is_file() else path
