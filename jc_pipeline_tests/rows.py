"""Rows into a JSON-lines file, and out of a study's tables."""

import json

from jc_pipeline.study.schemas import TABLES


def write_lines(path, records, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def rows(study, table, **where):
    return study.tables.read(TABLES[table]).filter(True, **where).to_dicts()


def row(study, table, **where):
    (only,) = rows(study, table, **where)
    return only
