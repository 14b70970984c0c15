"""Opening a report in headless Chromium, from a file and with no network."""

import html
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"]
_QUIET += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND", "--hide-scrollbars"]


def inspect(page, script, *, dark=False, width=1280):
    """The value that the JavaScript function body `script` returns in the loaded page, whose text is `page`."""
    probe = f"""<script>addEventListener("load", () => {{
        document.documentElement.dataset.found = JSON.stringify((() => {{ {script} }})());
    }})</script>"""
    dom = _open(page + probe, dark, width, 900, "--dump-dom")
    return json.loads(html.unescape(re.search(r'<html[^>]* data-found="([^"]*)"', dom)[1]))


def screenshot(page, picture, *, dark=False, width=1280, height=1800):
    _open(page, dark, width, height, f"--screenshot={picture}")


def _open(page, dark, width, height, action):
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "page.html"
        path.write_text(page, encoding="utf-8")
        options = [f"--user-data-dir={folder}/profile", f"--window-size={width},{height}", *["--no-sandbox"] * as_root]
        options.append(f"--blink-settings=preferredColorScheme={0 if dark else 1}")
        command = [CHROMIUM, "--headless", *_QUIET, *options, action, path.as_uri()]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
