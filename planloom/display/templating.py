"""The Jinja environment of the SVG and the report. Whatever a template prints is escaped and made safe."""

from functools import cache
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from planloom.display import text
from planloom.display.tasks import COLOURS, MARKS, STATES

if TYPE_CHECKING:
    from jinja2 import Environment


def _printable(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return value if isinstance(value, Markup) else text.safe(str(value))


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Most runs draw nothing.

    environment = Environment(
        loader=PackageLoader("planloom.display"),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(COLOURS=COLOURS, MARKS=MARKS, STATES=STATES)
    environment.filters.update(
        counted=text.count, duration=text.duration, line=text.one_line, spent=text.spent, tokens=text.tokens
    )
    return environment


def render(template: str, **values: Any) -> Markup:
    return Markup(_environment().get_template(template).render(values))
