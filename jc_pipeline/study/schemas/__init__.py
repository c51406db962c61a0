"""Every table of a study."""

from jc_pipeline.study.schemas import answers, choices, live, runs, scan, shadow, student, traces, verdicts
from jc_pipeline.study.schemas.table import Table

TABLES: dict[str, Table] = {
    table.name: table
    for module in (traces, choices, answers, student, verdicts, runs, live, shadow, scan)
    for table in vars(module).values()
    if isinstance(table, Table)
}
