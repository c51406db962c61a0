"""The template environment that every page shares. Whatever it is given is escaped."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from jc_pipeline.report import figures


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("jc_pipeline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=figures.percent, usd=figures.usd, number=figures.number, duration=figures.duration
    )
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)
