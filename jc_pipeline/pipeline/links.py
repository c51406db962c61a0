"""Links from each asset to the study's own pages, which exist only while `jcp ui` serves them."""

import os

import dagster as dg

ADDRESS = "JCP_UI_ADDRESS"

_STUDY, _REPORT, _TRACES = ("the study", "/study/"), ("the report", "/study/report"), ("the traces", "/study/traces")
_QUEUE = ("the review queue", "/study/queue")
_FIRST = {
    "import": ("Open the traces", _TRACES[1]),
    "review": ("Read and approve the choices", "/study/#choices"),
    "results": ("Open the report", _REPORT[1]),
    "scan": ("Open the review queue", _QUEUE[1]),
}


def with_links(spec: dg.AssetSpec) -> dg.AssetSpec:
    if not (address := os.environ.get(ADDRESS)):
        return spec
    action, first = _FIRST.get(spec.group_name or "", ("Open the study", _STUDY[1]))
    others = ", ".join(
        f"[{name}]({address}{path})" for name, path in (_STUDY, _REPORT, _TRACES, _QUEUE) if path != first
    )
    links = f"**[{action}]({address}{first})**, or {others}."
    return spec.replace_attributes(description=f"{spec.description or ''}\n\n{links}")
