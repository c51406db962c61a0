"""Tables that a scan fills. Each scan writes a part of its own, named after it."""

from jc_pipeline.study.schemas.table import Table

FINDINGS = Table(
    "findings",
    "One scanned field of one entry, from the latest scan of each file.",
    {
        "scan": ("text", "The scan's name, which by default is the file's."),
        "entry_id": ("text", "The entry."),
        "field": ("text", "The field, as a JSON Pointer such as /city."),
        "value": ("text", "Its value as written. Anything but text is JSON."),
        "label": ("text", "The model's label."),
        "score": ("float", "The probability of the anomaly label. Null if the model gave none."),
        "warning": ("bool", "Whether the score reaches the threshold; with no score, whether the label is anomaly."),
        "confidence": ("float", "The probability of the model's label."),
        "model_version": ("text", "The checkpoint that answered."),
        "error": ("text", "Why there is no label."),
    },
)

ENTRIES = Table(
    "entries",
    "One scanned entry: a row, record or paragraph.",
    {
        "scan": ("text", "The scan."),
        "entry_id": ("text", "From --id-column, else the entry's own id or its position."),
        "source": ("text", "Where it is in the file."),
        "entry": ("text", "The whole entry, as JSON."),
        "score": ("float", "The highest score among its fields."),
        "warning": ("bool", "Whether any of its fields has a warning."),
        "request_hash": ("text", "Changes with anything that the model is shown."),
        "error": ("text", "Why it was not wholly answered. Entries that could not be read are in problems."),
    },
)

SCANS = Table(
    "scans",
    "The latest run of each scan.",
    {
        "scan": ("text", "Its name."),
        "model": ("text", "The model, as named."),
        "threshold": ("float", "The score from which a field has a warning."),
        "normal_label": ("text", "The label of a sound field."),
        "anomaly_label": ("text", "The label that is scored."),
        "entries": ("int", "Entries that were answered in full."),
        "warnings": ("int", "Entries with a warning."),
        "failed": ("int", "Entries that were not read or not answered. Above zero, the scan is incomplete."),
        "first_entries": ("int", "The limit, if only the start of the file was scanned."),
        "escalation": ("text", "What was shown about the cheap model, in words."),
    },
)
