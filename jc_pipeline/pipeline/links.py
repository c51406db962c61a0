"""Links from each asset to the study's own pages, which exist only while `jcp ui` serves them."""

import os

import dagster as dg

ADDRESS = "JCP_UI_ADDRESS"

_PAGES = {
    "the study": "/study/",
    "the report": "/study/report",
    "the traces": "/study/traces",
    "the review queue": "/study/queue",
}
_LAUNCHPAD = {"the Launchpad for approval": "/locations/jc_pipeline/jobs/approve_choices/playground"}
_FIRST = {
    "import": ("Open the traces", "/study/traces"),
    "review": ("Read and approve the choices", "/study/#choices"),
    "results": ("Open the report", "/study/report"),
    "scan": ("Open the review queue", "/study/queue"),
}


def with_links(spec: dg.AssetSpec) -> dg.AssetSpec:
    if not (address := os.environ.get(ADDRESS)):
        return spec
    action, first = _FIRST.get(spec.group_name or "", ("Open the study", "/study/"))
    pages = _LAUNCHPAD | _PAGES if spec.group_name == "review" else _PAGES
    others = ", ".join(f"[{name}]({address}{path})" for name, path in pages.items() if path != first)
    links = f"**[{action}]({address}{first})**. Also: {others}."
    return spec.replace_attributes(description=f"{spec.description or ''}\n\n{links}")
