"""Writing small exports and looking at what an import made of them."""

import json
from pathlib import Path

from backports import zstd

from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.payloads import logged_calls

MADE = Path(__file__).parent / "made"
SYSTEM, QUESTION = "Route the ticket: billing or delivery.", "Where is my parcel?"
MESSAGES = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def call(number, **fields):
    return {"task_id": f"t{number}", "prompt": f"Ticket {number}", "output": "billing", **fields}


def write(study, content, name="export"):
    path = study.root.parent / "in" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def add(study, content, name="export"):
    return import_exports(study, [write(study, content, name)])


def steps(study, *columns, kind=None):
    table = study.tables.read(STEPS)
    return (table.filter(kind=kind) if kind else table).select(columns).rows()


def problems(study):
    return study.tables.read(PROBLEMS).select("line", "message").rows()


def stored(study):
    """Every byte in the study, with its payloads decompressed."""
    files = [path for path in study.root.rglob("*") if path.is_file()]
    return b"".join(
        zstd.decompress(file.read_bytes()) if file.suffix == ".zst" else file.read_bytes() for file in files
    )


def exchanges(study):
    """Each call as its turns' roles and texts, and its reply's text."""
    return [
        (
            [(message.role, message.content) for message in logged.request.messages],
            logged.reply and logged.reply.content,
        )
        for logged in logged_calls(study)
    ]
