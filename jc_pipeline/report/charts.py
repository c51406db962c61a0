"""Charts as inline SVG. The page's own CSS colours them, so they follow light, dark and print."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import pygal
from markupsafe import Markup

from jc_pipeline.study.schemas.table import Row

_QUARTERS = [0, 0.25, 0.5, 0.75, 1]
_TOPS = (0.02, 0.04, 0.08, 0.12, 0.2, 0.4, 0.6, 0.8, 1)


def threshold_chart(rows: Sequence[Row], budget: float) -> Markup:
    """Disagreement and its bound against coverage. There is one dot per row, in the rows' order."""
    needed = max(2 * budget, *(1.15 * row["disagreement"] for row in rows))
    top = next((top for top in _TOPS if top >= needed), 1)
    chart = _chart("Share of cases routed", "Differ from the main model", top)
    chart.add("", [(0, budget), (1, budget)], show_dots=False)
    bounded = [row for row in rows if row["bound"] is not None and row["bound"] <= top]
    chart.add("", [(row["coverage"], row["bound"]) for row in bounded], show_dots=False)
    dots = [
        {"value": (row["coverage"], row["disagreement"]), "node": {"data-certified": str(bool(row["certified"]))}}
        for row in rows
    ]
    chart.add("", dots, dots_size=3)
    return _inline(chart, "Disagreement against coverage, at each threshold")


def reliability_chart(bins: Sequence[Row]) -> Markup:
    """Agreement against confidence. A dot's area follows its number of cases."""
    chart = _chart("Confidence", "Agree with the main model", 1)
    chart.add("", [(0, 0), (1, 1)], show_dots=False)
    chart.add("", [], show_dots=False)
    most = max(row["cases"] for row in bins)
    dots = [
        {
            "value": (row["confidence"], row["agreement"]),
            "node": {"r": round(2.5 + 6 * (row["cases"] / most) ** 0.5, 1)},
        }
        for row in bins
    ]
    chart.add("", dots)
    return _inline(chart, "Agreement against confidence, in ten bins")


def _chart(x_title: str, y_title: str, top: float) -> Any:
    def labels(end: float) -> list[dict[str, Any]]:
        return [{"value": end * quarter, "label": f"{100 * end * quarter:g}%"} for quarter in _QUARTERS]

    return pygal.XY(
        css=[],
        js=[],
        no_prefix=True,
        show_legend=False,
        width=460,
        height=290,
        margin=10,
        margin_right=18,
        x_title=x_title,
        y_title=y_title,
        xrange=(0, 1),
        range=(0, top),
        x_labels=labels(1),
        y_labels=labels(top),
        style=pygal.style.Style(title_font_size=12, label_font_size=12),
    )


def _inline(chart: Any, description: str) -> Markup:
    """Only numbers and our own words go into a chart. Its own styles, script and tooltips are left out."""
    svg = chart.render_tree()
    for parent in list(svg.iter()):
        for child in list(parent):
            if child.tag in ("defs", "desc", "title") or not isinstance(child.tag, str):
                parent.remove(child)
    svg.attrib = {"viewBox": svg.attrib["viewBox"], "class": "chart", "role": "img", "aria-label": description}
    return Markup(ElementTree.tostring(svg, encoding="unicode"))
