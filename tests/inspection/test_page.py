import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from report.test_page import HOSTILE, QUIET
from torch import nn

import statemetric as sm


def test_the_page_in_a_real_browser_at_phone_width(tmp_path, cartpole):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium")
    frames, path = cartpole.observations[:60], tmp_path / "page.html"
    buffer = sm.Buffer(frames, factors={HOSTILE: frames[:, 0]})
    run = {
        f"{HOSTILE} step {step}": nn.Sequential(nn.Tanh(), nn.Linear(4, width), nn.Tanh())
        for step, width in ((0, 9), (5, 1))
    }
    result = sm.inspect(run, buffer, "all", report=path)
    problems, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 360, "height": 740})
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.locator(".verdict").bounding_box()["y"] < 300
        assert page.locator(".verdict p").all_inner_texts() == result.findings
        drawn = "[...document.images].map(image => image.naturalWidth && image.parentNode.id)"
        assert page.evaluate(drawn) == ["training", "depth", "kept", "alike"]
        assert page.locator("#scores td").first.inner_text() == f"{HOSTILE} step 0: layer 0"
        assert "R²" not in page.inner_text("body")
        page.get_by_text("Every probe").click()
        assert "R²" in page.inner_text("details")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
