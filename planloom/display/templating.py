"""The Jinja environment of the SVG and the report. Whatever a template prints is escaped and made safe."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from planloom.display import text
from planloom.display.tasks import COLOURS, MARKS, STATES


def _printable(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return value if isinstance(value, Markup) else text.safe(str(value))


_ENVIRONMENT = Environment(
    loader=PackageLoader("planloom.display"),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.globals.update(COLOURS=COLOURS, MARKS=MARKS, STATES=STATES)
_ENVIRONMENT.filters.update(
    counted=text.count, duration=text.duration, line=text.one_line, spent=text.spent, tokens=text.tokens
)


def render(template: str, **values: Any) -> Markup:
    return Markup(_ENVIRONMENT.get_template(template).render(values))
