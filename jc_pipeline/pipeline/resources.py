"""What assets are given: the study, and what this run was asked to do."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

import dagster as dg
from pydantic import Field

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import listening
from jc_pipeline.pipeline.outside_assets import record_inputs
from jc_pipeline.pipeline.results import upgrade
from jc_pipeline.pipeline.run_notes import Stopped, keep_note
from jc_pipeline.study.folder import Study


class StudyFolder(dg.ConfigurableResource):  # type: ignore[type-arg]
    root: str

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        """A run begins by recording the versions of its inputs, and its notes go to its log."""
        run, instance, log = context.run, context.instance, context.log
        if not (run and instance and log):
            yield self  # to a sensor
            return
        study = self.open()

        def tell(text: str) -> None:
            log.warning(text)
            keep_note(study, run.run_id, text)

        record_inputs(study, instance)
        with listening(tell):
            yield self

    def open(self) -> Study:
        return Study.open(self.root)

    @contextmanager
    def working(self) -> Iterator[Study]:
        """The study, with its settings as they are now and no other writer."""
        study = self.open()
        try:
            with study.locked():
                upgrade(study)
                yield study
        except JcpError as error:
            context = dg.OpExecutionContext.get()
            context.log.error(str(error))
            with suppress(OSError):  # a full disk must not hide the cause
                keep_note(study, context.run_id, str(error))
            raise Stopped(error) from None


class RunOptions(dg.ConfigurableResource):  # type: ignore[type-arg]
    paths: list[str] = Field(default=[], description="Files and folders to import, besides exports/.")
    candidates: list[str] = Field(default=[], description="Test only these candidates.")
    tasks: list[str] = Field(
        default=[], description="Work only on these tasks, and ask again even if they have answers."
    )
    limit: int | None = Field(default=None, description="Test a random sample of this many tasks.")
    verify: bool = Field(default=False, description="Also run the policy, on tasks that were not used to choose it.")
    publish_import: bool = Field(default=True, description="Rebuild results.duckdb as soon as an import ends.")
    resume: bool = Field(default=False, description="Keep earlier answers even when the run is for a single task.")


class ThroughTables(dg.ConfigurableIOManager):
    """Assets meet in the study's tables and pass no values, so nothing is pickled."""

    def handle_output(self, context: dg.OutputContext, obj: None) -> None:
        return None

    def load_input(self, context: dg.InputContext) -> None:
        return None
