"""Making a study into the demo."""

from jc_pipeline.core.errors import InputError
from jc_pipeline.demo.export import write_export
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.traces import STEPS

DEMO_EXPORT = "synthetic-travel-agent.jsonl"


def set_up_demo(study: Study) -> None:
    settings = study.settings
    has_data = study.tables.count(STEPS) or study.tables.count(CASES) or any(study.exports.iterdir())
    if not settings.synthetic:
        if has_data or settings.candidates or settings.sources or settings.harness:
            raise InputError(f"{study.root} holds a real study. Give the demo a folder of its own: --study demo-study")
        with study.editing_settings() as document:
            document.update(title="Travel agent", synthetic=True, monthly_tasks=100_000)
            document["candidates"] = {"student": {"api": "student", "encoder": "none"}}
    write_export(study.exports / DEMO_EXPORT)
