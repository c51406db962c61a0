"""The wording that a candidate is given for a choice."""

from jc_pipeline.core.options import REPLY
from jc_pipeline.core.replies.fields import TEXT_FIELDS, TOOL, name_of
from jc_pipeline.core.templates import Template


def question_text(template: Template, field: str, about: str = "") -> str:
    """The site's own fixed wording, then which part of the reply is wanted."""
    if field in TEXT_FIELDS:
        ask = "" if template.wording else "Which option is the answer?"
    elif field == TOOL:
        ask = f"Which tool should be called next? `{REPLY}` stands for answering without one."
    elif field.startswith("argument:"):
        tool, _dot, argument = name_of(field).partition(".")
        ask = f"If `{tool}` is called next, what should its `{argument}` be? {about}"
    else:
        ask = f"What should `{name_of(field)}` be? {about}"
    return f"{template.wording}\n\n{ask}".strip()
