"""Tables that a scan fills."""

from jc_pipeline.study.schemas.table import Table

FINDINGS = Table(
    "findings",
    "One scanned field of one entry.",
    {
        "entry_id": ("text", "The entry."),
        "field": ("text", "The field."),
        "value": ("text", "Its value, as written."),
        "label": ("text", "The model's label."),
        "score": ("float", "The probability of the anomaly label."),
        "warning": ("bool", "Whether the score reaches the threshold."),
        "error": ("text", "Why there is no label."),
    },
)
