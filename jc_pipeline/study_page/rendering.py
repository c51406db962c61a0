"""This package's templates, on top of the report's, as responses."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader
from starlette.responses import HTMLResponse

from jc_pipeline.report.html import shared_environment

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_CLOSED = "sandbox allow-scripts; default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


@cache
def _environment() -> Environment:
    loaders = [PackageLoader("jc_pipeline.study_page"), PackageLoader("jc_pipeline.report")]
    return shared_environment().overlay(loader=ChoiceLoader(loaders))


def page(template: str, here: str, status: int = 200, **values: object) -> HTMLResponse:
    """`here` is the page's name in the menu."""
    return HTMLResponse(_with_menu(_environment().get_template(template).render(**values), here), status, _HEADERS)


def finished_page(html: str, here: str) -> HTMLResponse:
    """A page that is made to stand alone. Its file may come with someone else's study, so it gets no origin."""
    headers = {**_HEADERS, "Content-Security-Policy": f"{_CLOSED}; img-src data:"}
    return HTMLResponse(_with_menu(html, here), headers=headers)


def _with_menu(html: str, here: str) -> str:
    return html.replace("<body>", "<body>" + _environment().get_template("menu.html").render(here=here), 1)
