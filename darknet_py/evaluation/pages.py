"""Fills the HTML templates. A page is one file, with its pictures inside and no script."""

import base64
from functools import cache
from typing import TYPE_CHECKING

from ..errors import printable

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: object) -> bytes:
    """Every value is escaped, so names and paths stay text."""
    page = _environment().get_template(template).render(values)
    return printable(page).encode("utf-8", "backslashreplace")


def embedded(picture: bytes) -> str:
    """The address of a PNG or a JPEG that lies in the page itself."""
    kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}\u202f%"
    environment.filters["thousands"] = lambda number: f"{number:,}"
    return environment
