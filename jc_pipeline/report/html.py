"""The template environment that every page shares. Whatever it is given is escaped."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jc_pipeline.core import figures


@cache
def shared_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("jc_pipeline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        {name: getattr(figures, name) for name in ("percent", "usd", "number", "duration", "threshold", "counted")}
    )
    environment.filters["with_code"] = _with_code
    return environment


def _with_code(text: str) -> Markup:
    """Shows `this` as code."""
    pieces = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(piece) if index % 2 else piece for index, piece in pieces)


def render(template: str, **values: object) -> str:
    return shared_environment().get_template(template).render(**values)
