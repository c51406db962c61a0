"""Charts as inline SVG. The page's own CSS colours them, so they follow light, dark and print."""

from collections.abc import Sequence

from markupsafe import Markup

from jc_pipeline.report.html import render
from jc_pipeline.study.schemas.table import Row

_TOPS = (0.02, 0.04, 0.08, 0.12, 0.2, 0.4, 0.6, 0.8, 1)


def threshold_chart(rows: Sequence[Row], budget: float, on_actions: bool) -> Markup:
    """Disagreement and its bound against coverage. There is one dot per row, in the rows' order."""
    bounds = [(row["coverage"], row["bound"]) for row in rows if row["bound"] is not None]
    lowest_bound = min((bound for _, bound in bounds), default=0)
    needed = max(2 * budget, 1.5 * lowest_bound, *(1.15 * row["disagreement"] for row in rows))
    top = next((top for top in _TOPS if top >= needed), 1)
    svg = render(
        "chart.html",
        about="Disagreement against coverage, at each threshold",
        titles=("Share of cases routed", "Change the app's action" if on_actions else "Differ from the main model"),
        top=top,
        target=[(0, budget), (1, budget)],
        bound=[point for point in bounds if point[1] <= top],
        dots=[(row["coverage"], row["disagreement"], 3, bool(row["certified"])) for row in rows],
    )
    return Markup(svg)


def reliability_chart(bins: Sequence[Row], on_actions: bool) -> Markup:
    """Agreement against confidence. A dot's area follows its number of cases."""
    most = max(row["cases"] for row in bins)
    svg = render(
        "chart.html",
        about="Agreement against confidence, in ten bins",
        titles=("Confidence", "Lead to the same action" if on_actions else "Agree with the main model"),
        top=1,
        target=[(0, 0), (1, 1)],
        bound=[],
        dots=[(row["confidence"], row["agreement"], 2.5 + 6 * (row["cases"] / most) ** 0.5, None) for row in bins],
    )
    return Markup(svg)
