"""Headless Chromium, for the tests of pages."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from playwright.sync_api import Page

# Chromium otherwise calls its maker's servers.
FLAGS = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def open_chromium_page() -> Iterator["Page"]:
    """A blank page. With no Chromium the test is skipped, or fails under CI's `LIPO_REQUIRE_BROWSER`."""
    executable = shutil.which("chromium")
    if executable is None:
        stop = pytest.fail if os.environ.get("LIPO_REQUIRE_BROWSER") else pytest.skip
        stop("needs `chromium` on PATH (apt-get install chromium)")

    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=FLAGS) as browser,
    ):
        yield browser.new_page(viewport={"width": 1200, "height": 900})
