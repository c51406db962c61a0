"""Making a study into the demo."""

import json

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.errors import InputError
from jc_pipeline.demo.export import write_export
from jc_pipeline.demo.shop import conversations
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.traces import STEPS

DEMO_EXPORT = "synthetic-travel-agent.jsonl"
SHOP_EXPORT = "synthetic-shop-agent.jsonl"
# Short tasks and a steady main model prove a swap with few calls, which keeps the demo quick.
_SHOP_TASKS, _MOST_ORDERS, _SLIPS = 450, 1, 0.003


def set_up_demo(study: Study) -> None:
    settings = study.settings
    has_data = study.tables.count(STEPS) or study.tables.count(CASES) or any(study.exports.iterdir())
    if not settings.synthetic:
        if has_data or settings.candidates or settings.sources or settings.harness:
            raise InputError(f"{study.root} holds a real study. Give the demo a folder of its own: --study demo-study")
        with study.editing_settings() as document:
            document.update(title="Shop and travel agents", synthetic=True, monthly_tasks=100_000)
            document["task_partitions"] = 100  # one for each task would take longer than all the rest
            document["candidates"] = {"student": {"api": "student", "encoder": "none"}}
    write_export(study.exports / DEMO_EXPORT)
    visits = conversations(_SHOP_TASKS, most_orders=_MOST_ORDERS, slips=_SLIPS)
    write_atomically(study.exports / SHOP_EXPORT, "".join(json.dumps(visit) + "\n" for visit in visits))
