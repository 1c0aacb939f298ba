"""Photograph the map on a page, for the README: python docs/picture.py page.html

`maps.md` has the commands that write the page.
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

COLOUR, SAMPLE = "player_y", "700"

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1000, "height": 900})
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page.wait_for_selector("#neighbours button")
    page.select_option("#colour", COLOUR)
    page.check("#elsewhere")
    page.fill("#scrub", SAMPLE)
    page.locator("#explorer").screenshot(path=Path(__file__).with_name("pong.png"))
