"""What changed at a site, and when."""

from jc_pipeline.core.figures import counted
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CHOICES, VERSIONS
from jc_pipeline.study.schemas.table import Row


def changes_by_choice(study: Study, redact: bool) -> dict[str, str]:
    """A sentence or two for each choice whose site has had more than one version. `redact` leaves the wording out."""
    versions = study.tables.read(VERSIONS).sort("number")
    by_site = versions.filter(origin="traces").rows_by_key("site", named=True)
    by_choice = versions.filter(origin="shadow").rows_by_key("choice_id", named=True)
    changes = {}
    for choice_id, origin, site in study.tables.read(CHOICES).select("choice_id", "origin", "site").iter_rows():
        own = by_site.get(site, []) if origin == "traces" else by_choice.get(choice_id, [])
        if own and (text := _described(own, redact)):
            changes[choice_id] = text
    return changes


def _described(versions: list[Row], redact: bool) -> str | None:
    current = next((version for version in versions if version["current"]), None)
    if current is None:
        return f"The app no longer asks this question{_on(versions[-1]['last_at'], ' (last on {})')}."
    earlier = sum(version["calls"] for version in versions if not version["current"])
    if not earlier and current["number"] == 1:
        return None
    change = f": {current['change']}" if current["change"] and not redact else ""
    change += "" if change.endswith(('."', '?"', '!"')) else "."
    if not earlier:
        return f"This version runs beside another{change} Each is judged on its own calls."
    return (
        f"The agent changed{_on(current['first_at'], ' on {} UTC')}{change} Only the "
        f"{counted(current['calls'], 'call')} of this version{_on(current['model'], ', on {},')} count as evidence, "
        f"not the {earlier:,} of other versions."
    )


def _on(value: object, form: str) -> str:
    return form.format(value if isinstance(value, str) else f"{value:%Y-%m-%d %H:%M}") if value else ""
