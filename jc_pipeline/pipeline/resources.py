"""What assets are given: the study, and what this run was asked to do."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from pydantic import Field

from jc_pipeline.pipeline.outside_assets import record_inputs
from jc_pipeline.pipeline.results import upgrade
from jc_pipeline.pipeline.run_notes import told_in_run
from jc_pipeline.study.folder import Study


class StudyFolder(dg.ConfigurableResource):  # type: ignore[type-arg]
    root: str

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        """A run begins by recording the versions of its inputs. A sensor has no run."""
        if context.run and context.instance:
            record_inputs(self.open(), context.instance)

    def open(self) -> Study:
        return Study.open(self.root)

    @contextmanager
    def working(self) -> Iterator[Study]:
        """The study, with its settings as they are now and no other writer. Notes go to the run's log."""
        study = self.open()
        with told_in_run(study), study.locked():
            upgrade(study)
            yield study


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
