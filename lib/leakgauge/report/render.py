"""A report as one self-contained HTML page."""

from __future__ import annotations

from dataclasses import replace

import jinja2

from leakgauge.report.opening import Opening, Summary
from leakgauge.report.page import AuditPage, Page, Section
from leakgauge.sentences import NOTE, is_note

MOST_MAIN_CHARTS = 3


def render_page(page: Page, summary: Summary, in_notebook: bool = False) -> str:
    """A whole page, or for a notebook one element, whose styles apply to itself alone."""
    from leakgauge.report import charts  # matplotlib takes most of a second to load

    main, folded, opening, warnings = page.main, list(page.folded), None, summary["warnings"]
    if isinstance(page, AuditPage):
        opening, drawn = Opening.of(page, summary), main.shown_charts
        main = replace(main, charts=drawn[:MOST_MAIN_CHARTS])
        folded.insert(0, Section("More charts of the risk", charts=drawn[MOST_MAIN_CHARTS:]))
    notes = [warning.removeprefix(NOTE) for warning in warnings if is_note(warning)]
    folded.append(Section("Notes that do not weaken the result", notes))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("leakgauge.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("report.html.jinja").render(
        page=page,
        opening=opening,
        warnings=[warning for warning in warnings if not is_note(warning)],
        main=main,
        folded=[section for section in folded if not section.is_empty],
        summary=summary,
        in_notebook=in_notebook,
        image_uri=charts.image_uri,
        alt_text=charts.alt_text,
    )
    return html.lstrip()
