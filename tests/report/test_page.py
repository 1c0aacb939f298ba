import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import statemetric as sm

HOSTILE = '<img src=x onerror="console.error(1)"> $\\frac$'
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


def test_the_report_in_a_real_browser_at_phone_width(tmp_path):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium")
    mine = {HOSTILE: lambda frames: frames.mean((1, 3))[:, ::8]}
    result = sm.compare(
        "statemetric/XYSquares-v0",
        ["ada-tvae"],
        mine,
        seeds=1,
        steps=200,
        env_args={"positions": 3},
        workers=1,
        out=tmp_path,
    )
    problems, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(
            viewport={"width": 360, "height": 740}
        )
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(result.report.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator(".verdict").bounding_box()["y"] < 300
        assert page.locator("#ranking a").all_inner_texts() == list(result.methods)
        assert "effective rank" in page.locator("#kept th").all_inner_texts()
        assert "Traversals" not in page.inner_text("body")
        page.locator("#ranking a", has_text="ada-tvae").click()  # opens its details
        text = page.inner_text("body")
    for expected in (
        "Traversals",
        "reconstructions",
        "learning curve",
        "most wrong",
        "Health: effective rank",
    ):
        assert expected in text
    assert "sm.compare(" not in text  # no line can repeat a function of the user's own
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [result.report.as_uri()]
