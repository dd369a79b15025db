"""The one self-contained HTML page of an audit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from leakgauge.report.page import Page


def render_page(
    page: Page, summary: Mapping[str, Any], gate: Sequence[str], in_notebook: bool = False
) -> str:
    """A whole page, or for a notebook one element, whose styles apply to itself alone."""
    from leakgauge.report.charts import image_uri  # matplotlib takes most of a second to load

    source = resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.from_string(source).render(
        page=page, summary=summary, gate=gate, image_uri=image_uri, in_notebook=in_notebook
    )
