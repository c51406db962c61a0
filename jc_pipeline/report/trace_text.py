"""A trace in words: what the terminal prints, and the captions that the page shares."""

from collections.abc import Iterator
from typing import Any

import msgspec

from jc_pipeline.core.figures import counted, duration, usd
from jc_pipeline.core.templates import turn_text
from jc_pipeline.report.trace_view import Step, TraceView

HEADINGS = ("#", "Step", "Time", "Tokens in > out", "Cost", "Result")
CHOICE_MARK = "*"

_GIST = 70
_DEEPEST_INDENT = 8


def headline(view: TraceView) -> str:
    kinds = [step.kind for step in view.steps]
    facts = [counted(kinds.count("llm"), "model call"), counted(kinds.count("tool"), "tool call")]
    floor = "at least " if view.partial else ""
    if view.duration_ms is not None:
        facts.append(duration(view.duration_ms))
    if view.input_tokens is not None:
        written = "unknown" if view.output_tokens is None else f"{view.output_tokens:,}"
        facts.append(f"{floor}{view.input_tokens:,} tokens in and {written} out")
    if view.cost_usd is not None:
        listed = " at list prices" if any(step.cost_from == "list" for step in view.steps) else ""
        facts.append(f"{floor}{usd(view.cost_usd)}{listed}")
    return ", ".join(facts)


def loop_line(view: TraceView) -> str:
    return "; ".join(f"{' > '.join(loop.sites)} x{loop.times}" for loop in view.loops)


def tokens(step: Step) -> str:
    if step.input_tokens is None and step.output_tokens is None:
        return ""
    return " > ".join("?" if count is None else f"{count:,}" for count in (step.input_tokens, step.output_tokens))


def as_text(value: Any, indent: int = 0) -> str:
    return value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


def gist(step: Step) -> str:
    """The step's result in one line."""
    payload = step.payload
    if step.error:
        text = f"failed: {step.error}"
    elif payload.reply:
        text = turn_text(payload.reply)
    elif step.kind == "llm":
        text = "(no reply logged)"
    else:
        shown = payload.input if payload.output is None else payload.output
        text = "" if shown is None else as_text(shown)
    text = " ".join(text[: 4 * _GIST].split())
    return text if len(text) <= _GIST else f"{text[: _GIST - 3]}..."


def shown_steps(view: TraceView, every: bool) -> list[tuple[Step, int]]:
    """Each step with the number of shown steps that enclose it."""
    every = every or all(step.minor for step in view.steps)
    inside: dict[str | None, int] = {}
    shown = []
    for step in view.steps:
        depth = inside.get(step.parent_id, 0)
        visible = every or not step.minor
        inside[step.step_id] = depth + visible
        if visible:
            shown.append((step, min(depth, _DEEPEST_INDENT)))
    return shown


def step_rows(view: TraceView, every: bool) -> Iterator[tuple[str, ...]]:
    for step, depth in shown_steps(view, every):
        again = (
            f" #{step.visit}"
            if (step.visit or 0) > 1
            else f" (as in {step.repeats})"
            if step.repeats is not None
            else ""
        )
        made = (f"{CHOICE_MARK} {m.choice_id} = {m.answer}{'' if m.on_menu else ' (no option)'}" for m in step.choices)
        yield (
            str(step.position),
            f"{'  ' * depth}{'tool ' if step.kind == 'tool' else ''}{step.title}{again}",
            "" if step.duration_ms is None else duration(step.duration_ms),
            tokens(step),
            "" if step.cost_usd is None else usd(step.cost_usd),
            "\n".join(made) or gist(step),
        )
