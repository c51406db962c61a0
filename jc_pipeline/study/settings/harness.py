"""A harness: the user's agent as code, run once per arm."""

from jc_pipeline.study.settings.section import Section


class HarnessSettings(Section):
    path: str
    """The Python file with run(task, ctx)."""
