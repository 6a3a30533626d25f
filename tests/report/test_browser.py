"""The coordinator's page and a site's in Chromium, on a phone's width and a desktop's."""

import json
import os
import shutil
import subprocess

import pytest
from bs4 import BeautifulSoup

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium")
FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --allow-file-access-from-files
    --enable-logging=stderr --dump-dom
"""

MEASURE = """
<script>
  onload = () => {
    const pages = [...document.querySelectorAll("iframe")].map(frame => frame.contentDocument);
    const clipped = text => {
      const [inner, outer] = [text, text.closest("svg")].map(e => e.getBoundingClientRect());
      return inner.left < outer.left - 1 || inner.right > outer.right + 1
        || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
    };
    document.body.textContent = JSON.stringify(pages.map(page => ({
      title: page.title,
      requests: page.defaultView.performance.getEntriesByType("resource").map(e => e.name),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      clipped: [...page.querySelectorAll("svg text")].filter(clipped).map(e => e.textContent),
    })));
  };
</script>
"""


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
def test_pages_fit_and_make_no_request_and_no_error(ages, clinics, awkward, tmp_path):
    pages = [
        page
        for report in (ages, clinics, awkward)
        for page in (report.folder / "report.html", min(report.sites.glob("*/report.html")))
    ]
    views = [(page, width) for page in pages for width in (360, 1280)]
    frames = (f'<iframe src="{page.as_uri()}" width="{width}"></iframe>' for page, width in views)
    viewer = tmp_path / "viewer.html"
    viewer.write_text(f'<meta charset="utf-8">{MEASURE}{"".join(frames)}')
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * as_root]
    browser = subprocess.run(
        [CHROMIUM, *flags, viewer.as_uri()], capture_output=True, encoding="utf-8", timeout=600
    )

    # The page's security policy turns any attempt at a request into a line on the console.
    assert [line for line in browser.stderr.splitlines() if ":CONSOLE" in line] == []
    assert json.loads(BeautifulSoup(browser.stdout, "html.parser").body.text) == [
        {"title": title, "requests": [], "overflow": 0, "clipped": []}
        for title in (
            BeautifulSoup(page.read_bytes(), "html.parser").title.text for page, _ in views
        )
    ]
