"""The summary for a terminal, and as Markdown."""

import re
import shutil
import textwrap
from collections.abc import Iterator

from jc_pipeline.core.figures import counted, duration, number, percent, usd
from jc_pipeline.core.progress import printable
from jc_pipeline.report.live import live_differences
from jc_pipeline.report.summary import Summary, standing
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.table import Row

SYNTHETIC = "Synthetic data and a stand-in main model: these figures describe no real agent."
_MOST_CHOICES = 20
_COLOURS = {"swap": "green", "not proven": "yellow", "keep": "red", "harmful": "red", "out of date": "yellow"}


def as_text(summary: Summary) -> str:
    """With colour codes, which `typer.echo` drops in a pipe."""
    from typer import style

    width = min(shutil.get_terminal_size().columns, 110)

    def wrapped(text: str, indent: int = 0, first: str = "") -> str:
        margin = " " * indent
        return textwrap.fill(
            printable(text), width, initial_indent=first or margin, subsequent_indent=margin, break_on_hyphens=False
        )

    lines = [wrapped(SYNTHETIC), ""] if summary.synthetic else []
    lines += [style(wrapped(summary.headline), bold=True)]
    lines += [wrapped(f"{figure.value} {figure.label}", 2) for figure in summary.figures]
    lines += [style(wrapped(warning, 2), fg="red") for warning in summary.warnings]
    lines += [wrapped(text, 2, "- ") for text in (*summary.other_savings, *summary.observed)]
    for advice in summary.advice[:_MOST_CHOICES]:
        verdict = style(f"{advice.standing:<11}", fg=_COLOURS[advice.standing], bold=True)
        lines += ["", f"{verdict} {style(printable(advice.choice_id), bold=True)}"]
        lines += [wrapped(text, 12) for text in (advice.finding, advice.agreement, f"Next: {advice.next_step}") if text]
    if (step := summary.one_step) and len(summary.advice) > 1:
        lines += ["", wrapped(f"Start with {step.choice_id}, the closest to a swap. {step.remedy}")]
    for heading, entries in _lists(summary):
        lines += ["", style(heading, bold=True), *(wrapped(entry, 2, "- ") for entry in entries)]
    return "\n".join(lines)


def as_markdown(summary: Summary) -> str:
    lines = [f"# {_escaped(summary.title)}", "", *([f"> {SYNTHETIC}", ""] if summary.synthetic else [])]
    lines += [f"**{_escaped(summary.headline)}**", ""]
    lines += [f"- **{_escaped(figure.value)}** {_escaped(figure.label)}" for figure in summary.figures]
    lines += [f"- {_escaped(text)}" for text in (*summary.other_savings, *summary.observed)]
    lines += [f"\n> **Warning:** {_escaped(warning)}" for warning in summary.warnings]
    if summary.advice:
        lines += ["", "| Choice | Verdict | Finding | Next |", "|---|---|---|---|"]
    for advice in summary.advice[:_MOST_CHOICES]:
        cells = advice.choice_id, advice.standing, f"{advice.finding} {advice.agreement}", advice.next_step
        lines.append(f"| {' | '.join(map(_escaped, cells))} |")
    for heading, entries in _lists(summary):
        lines += ["", f"## {heading}", "", *(f"- {_escaped(entry)}" for entry in entries)]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Names come from traces, so nothing in them may act as a link, an image, a tag or a cell border."""
    return re.sub(r"([\\`*_\[\]<>|$~]|:(?=//))", r"\\\1", " ".join(printable(text).split()))


def _lists(summary: Summary) -> Iterator[tuple[str, list[str]]]:
    several = len(summary.verdicts) > len(summary.recommendations)
    listed = {advice.choice_id for advice in summary.advice[:_MOST_CHOICES]}
    hidden = len(summary.advice) - len(listed)
    lists = {
        "Live trial, per task": list(live_differences(summary.live)),
        "Each candidate on its own": [
            _verdict(row, summary)
            for row in summary.verdicts
            if several and row["choice_id"] in listed and row["cases"]
        ],
        "Whole tasks, against the baseline": [
            _arm(arm, summary.comparisons)
            for arm in summary.arms
            if arm["mode"] in ("harness", "attached") and arm["arm"] != BASELINE
        ],
        "Notes": [*summary.notes, *([f"{counted(hidden, 'more choice')}: see the verdicts table."] if hidden else [])],
    }
    return ((heading, entries) for heading, entries in lists.items() if entries)


def _verdict(row: Row, summary: Summary) -> str:
    advised = {(advice.choice_id, advice.model): advice.standing for advice in summary.advice[:_MOST_CHOICES]}
    harmful = [row["choice_id"]] if advised.get((row["choice_id"], row["model"])) == "harmful" else []
    word = standing(row, harmful, summary.outdated)
    routed = f" for {percent(row['coverage'], 0)} of cases" if word == "swap" else ""
    measure = "same action" if row["on_actions"] else "agreement"
    return f"{row['choice_id']}, {row['model']}: {word}{routed}; {measure} {percent(row['agreement'])}"


def _arm(arm: Row, comparisons: list[Row]) -> str:
    metrics = {row["metric"]: row for row in comparisons if (row["arm"], row["mode"]) == (arm["arm"], arm["mode"])}
    text = f"{arm['arm']}, {counted(arm['tasks'], 'task')}:"
    if score := metrics.get("score"):
        interval = "" if score["low"] is None else f" (difference {score['low']:+.2f} to {score['high']:+.2f})"
        text += (
            f" {score['verdict']}. Task score {number(score['value'])} against {number(score['baseline'])}{interval}."
        )
        if score["more_tasks"]:
            text += f" About {number(score['more_tasks'])} more tasks would settle it."
    for metric, label, shown in (
        ("main_calls", "Main-model calls", number),
        ("cost_usd", "Cost", usd),
        ("duration_ms", "Time", duration),
    ):
        if metric in metrics:
            text += f" {label} {shown(metrics[metric]['value'])} against {shown(metrics[metric]['baseline'])}."
    return text + (" Tasks ran concurrently, which distorts times." if arm["concurrent"] else "")
