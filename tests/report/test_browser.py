"""A report in a real browser, with users' text that tries to be markup."""

import json
import os
import re
import shutil
import subprocess

import pytest

from leakgauge import Estimate
from leakgauge.report.page import Bars, Line, Lines, Page, TextTable
from leakgauge.report.render import render_page

TEXTS = ["</td><script>parent.ran=1</script>", "$x^$ & =1+1", "東京\x00", "w" * 300]
SUMMARY = {
    "settings": {"keys": TEXTS},
    "warnings": TEXTS,
    "leakgauge_version": "0",
    "spark": {"version": "0"},
    "finished_at": "",
}
PROBE = """<iframe width=360 src="report.html"></iframe>
<iframe width=1400 src="report.html"></iframe>
<script>onload = () => document.body.textContent = JSON.stringify([frames[0], frames[1]].map(f => ({
  images: [...f.document.images].map(image => image.naturalWidth > 0),
  overflows: f.document.documentElement.scrollWidth > f.innerWidth,
  scripts: f.document.scripts.length + (window.ran || 0),
  fetched: f.performance.getEntriesByType("resource").length,
  cell: encodeURIComponent(f.document.querySelector("td").textContent) ==
        encodeURIComponent("</td><script>parent.ran=1</" + "script>"),
})))</script>"""


def test_a_report_shows_text_as_text_loads_nothing_and_fits_a_phone(tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    share = Estimate(0.5, 0.4, 0.6)
    charts = [
        Bars(TEXTS[0], "share", dict.fromkeys(TEXTS, share)),
        Lines(
            TEXTS[1], "x", "y", [Line(text, [1, 10], [share, share]) for text in TEXTS], log_x=True
        ),
    ]
    page = Page(" ".join(TEXTS), TEXTS, charts, [TextTable(TEXTS[0], TEXTS, [TEXTS])], TEXTS)
    (tmp_path / "report.html").write_text(render_page(page, SUMMARY, []))
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        tmp_path / "probe.html",
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    expected = {
        "images": [True, True],
        "overflows": False,
        "scripts": 0,
        "fetched": 0,
        "cell": True,
    }
    assert json.loads(re.search(r"\[\{.*\}\]", shown)[0]) == [expected, expected]
