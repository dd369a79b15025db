"""A report in a real browser, with users' text that tries to be markup."""

import json
import os
import re
import shutil
import subprocess

import pytest

from leakgauge import Estimate
from leakgauge.report.page import Bars, Line, Lines, Section, TextTable
from leakgauge.report.render import render_page
from reports import audit_page, audit_summary

TEXTS = ["</td><script>parent.ran=1</script>", "$x^$ & =1+1", "東京\x00", "w" * 300]
PROBE = """<iframe width=360 src="report.html"></iframe>
<iframe width=1400 src="report.html"></iframe>
<script>onload = () => document.body.textContent = JSON.stringify([frames[0], frames[1]].map(f => {
  const tops = [".verdict", ".exposed", ".warnings", ".not-covered", ".next", "img", "details"]
    .map(part => f.document.querySelector(part).getBoundingClientRect().top);
  const shown = [...f.document.images].map(image => image.checkVisibility());
  f.document.querySelectorAll("details").forEach(details => details.open = true);
  return {
    inOrder: tops.every((top, at) => !at || top > tops[at - 1]),
    shown: shown,
    images: [...f.document.images].map(image => image.naturalWidth > 0),
    overflows: f.document.documentElement.scrollWidth > f.innerWidth,
    scripts: f.document.scripts.length + (window.ran || 0),
    fetched: f.performance.getEntriesByType("resource").length,
    cell: encodeURIComponent(f.document.querySelector("td").textContent) ==
          encodeURIComponent("</td><script>parent.ran=1</" + "script>"),
  };
}))</script>"""


def test_a_report_shows_text_as_text_in_order_loads_nothing_and_fits_a_phone(tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    share = Estimate(0.5, 0.4, 0.6)
    bars = Bars(TEXTS[0], "share", dict.fromkeys(TEXTS, share), caption=TEXTS[0])
    lines = [Line(text, [1, 10, 100], [share] * 3) for text in TEXTS]
    page = audit_page(
        title=" ".join(TEXTS),
        exposed=TEXTS,
        assumptions=TEXTS,
        not_covered=TEXTS,
        main=Section(TEXTS[0], TEXTS, [bars], [TextTable(TEXTS[0], TEXTS, [TEXTS])]),
        folded=[Section(TEXTS[0], charts=[Lines(TEXTS[1], "x", "y", lines, log_x=True)])],
    )
    summary = audit_summary(
        warnings=TEXTS,
        settings={"keys": TEXTS, "max_risk": 0.2},
        next_step={"advice": TEXTS[0], "command": " ".join(TEXTS)},
    )
    (tmp_path / "report.html").write_text(render_page(page, summary))
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    if os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        tmp_path / "probe.html",
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    expected = {
        "inOrder": True,
        "shown": [True, False],
        "images": [True, True],
        "overflows": False,
        "scripts": 0,
        "fetched": 0,
        "cell": True,
    }
    assert json.loads(re.search(r"\[\{.*\}\]", shown)[0]) == [expected, expected]
