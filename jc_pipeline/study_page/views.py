"""The pages. None of them changes the study."""

import polars as pl
from starlette.requests import Request
from starlette.responses import Response

from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.report.queue import queue_sections
from jc_pipeline.report.trace_page import trace_page
from jc_pipeline.report.trace_view import find_trace, trace_list, view_trace
from jc_pipeline.study.folder import Study
from jc_pipeline.study_page.overview import overview, overview_stamp
from jc_pipeline.study_page.rendering import finished_page, page

_TRACES_A_PAGE = 100


def study_of(request: Request) -> Study:
    """Anew for each request, so that its settings are as they are now."""
    return Study.open(request.app.state.root)


def home(request: Request) -> Response:
    study, orchestrator = study_of(request), request.app.state.orchestrator
    stamp = overview_stamp(study, orchestrator)
    if request.query_params.get("unless") == stamp:
        return Response(status_code=204)
    try:
        shown = overview(study, orchestrator)
    except JcpError as error:
        return page("unreadable.html", "Study", stamp=stamp, cause=str(error), study_folder=study.root)
    return page("overview.html", "Study", stamp=stamp, study=study, study_folder=study.root, **shown)


def report(request: Request) -> Response:
    file = study_of(request).report
    if not file.exists():
        raise InputError("There is no report yet. It is written once an approved choice has been tested.")
    return finished_page(file.read_text(encoding="utf-8", errors="replace"), "Report")


def traces(request: Request) -> Response:
    wanted, first = request.query_params.get("find", ""), request.query_params.get("from", "0")
    found = trace_list(study_of(request)).filter(
        pl.any_horizontal(pl.col("trace_id", "task_id").str.contains(wanted, literal=True))
    )
    start = int(first) if first.isdecimal() and len(first) < 10 else 0
    rows = found.slice(start, _TRACES_A_PAGE).to_dicts()
    return page("traces.html", "Traces", rows=rows, total=len(found), wanted=wanted, start=start, size=_TRACES_A_PAGE)


def trace(request: Request) -> Response:
    study = study_of(request)
    view = view_trace(study, find_trace(study, trace_list(study), request.query_params.get("id")))
    return finished_page(trace_page(study, view), "Traces")


def queue(request: Request) -> Response:
    return page("ruling.html", "Queue", scans=queue_sections(study_of(request)))
