"""The addresses: /study/ is ours, / leads there, and all others are Dagster's."""

from pathlib import Path

from polars.exceptions import PolarsError
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp

from jc_pipeline.core.errors import JcpError
from jc_pipeline.study.damage import explained
from jc_pipeline.study.folder import Study
from jc_pipeline.study_page import changes, views
from jc_pipeline.study_page.guard import guarded
from jc_pipeline.study_page.rendering import page
from jc_pipeline.study_page.runs import Orchestrator

_EXPECTED = (JcpError, OSError, ClientDisconnect)


def study_app(root: Path, orchestrator: Orchestrator, dagster: ASGIApp) -> ASGIApp:
    pages = Starlette(
        routes=[
            Route("/", views.home),
            Route("/report", views.report),
            Route("/traces", views.traces),
            Route("/trace", views.trace),
            Route("/queue", views.queue),
            Route("/approvals", changes.approvals, methods=["POST"]),
            Route("/rulings", changes.rulings, methods=["POST"]),
            Route("/exports", changes.exports, methods=["POST"]),
            Route("/again", changes.again, methods=["POST"]),
        ],
        exception_handlers=dict.fromkeys((*_EXPECTED, PolarsError, ValueError), _explained),
    )
    pages.state.root, pages.state.orchestrator = root, orchestrator
    routes = [Route("/", _to_the_study), Route("/study", _to_the_study), Mount("/study", pages), Mount("", dagster)]
    return guarded(Router(routes))


def _to_the_study(_request: Request) -> Response:
    return RedirectResponse("/study/")


def _explained(request: Request, error: Exception) -> Response:
    expected = isinstance(error, _EXPECTED)
    message = explained(Study(request.app.state.root), error, thorough=not expected)
    if message is None and not expected:
        raise error
    if request.method == "POST":
        return JSONResponse({"error": message or str(error)}, 400)
    return page("message.html", "", 404, message=message or str(error), study_folder=request.app.state.root)
