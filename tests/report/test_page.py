"""The pages in a real browser."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.spatial.distance import cdist
from torch import nn

import statemetric as sm

HOSTILE = '</script><img src=x onerror="console.error(1)"> $\\frac$'
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
RIGHT_EDGE = """Math.max(document.documentElement.scrollWidth,
    ...[...document.querySelectorAll("td, th")].map(cell => cell.getBoundingClientRect().right))"""
BRIGHTEST = """canvas => {
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const red = data.filter((_, i) => i % 4 == 0), at = red.indexOf(Math.max(...red));
    return [Math.floor(at / canvas.width), at % canvas.width];
}"""


@pytest.fixture(scope="module")
def opened():
    """Opens a page, and checks on leaving that it fits, made no request, and logged nothing."""
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium")

    @contextmanager
    def open_page(path, viewport, **options):
        problems, requests = [], []
        with browser.new_page(viewport=viewport, has_touch=viewport is PHONE, **options) as page:
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", problems.append)
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            if options.get("java_script_enabled", True):
                page.wait_for_selector("#neighbours button")
            assert page.locator(".verdict").bounding_box()["y"] < 300
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            yield page
            assert page.evaluate(RIGHT_EDGE) <= page.viewport_size["width"]
        assert problems == []
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield open_page


def point_at(page, sample, gesture):
    page.locator("#map").scroll_into_view_if_needed()
    box = page.locator("#map .point").nth(sample).bounding_box()
    gesture(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def fills(page):
    return page.locator("#map .point").evaluate_all("all => all.map(point => point.style.fill)")


def test_pointing_and_recolouring_on_the_page_of_score(opened, cli, tmp_path):
    places = np.array([(y, x) for y in range(0, 16, 4) for x in range(0, 16, 2)])
    frames = np.zeros((32, 16, 16), np.uint8)
    frames[np.arange(32), *places.T] = 255
    latents = np.column_stack([places, np.random.default_rng(0).random(32)])
    factors = {"x": places[:, 1], HOSTILE: np.where(places[:, 0] < 8, HOSTILE, "<b>low</b>")}
    starts, rewards = np.arange(32) % 8 == 0, 1.0 * (np.arange(32) == 10)
    sm.Buffer(frames, starts, rewards=rewards, factors=factors).save("buffer.npz")
    np.save("z.npy", latents)
    cli.text("score", "z.npy", "--buffer", "buffer.npz", "--no-dci", "--report", "page.html")
    order = cdist(latents, latents)[10].argsort()
    with opened(tmp_path / "page.html", DESKTOP) as page:
        point_at(page, 10, page.mouse.move)
        expect(page.locator("#facts b")).to_have_text("sample 10")
        assert page.locator("#frame").evaluate(BRIGHTEST) == places[10].tolist()
        neighbours = page.locator("#neighbours button")
        assert neighbours.all_inner_texts() == [f"sample {i}" for i in order[1:6]]
        assert neighbours.first.locator("canvas").evaluate(BRIGHTEST) == places[order[1]].tolist()
        drawn = page.evaluate("[map.layout.shapes[0].path, map.data[0].x, map.data[0].y]")
        assert drawn[0] == "M" + "L".join(f"{drawn[1][i]},{drawn[2][i]}" for i in range(8, 16))
        page.check("#elsewhere")
        assert neighbours.all_inner_texts() == [f"sample {i}" for i in order if i // 8 != 1][:5]

        assert fills(page) == fills(page)[:8] * 4  # by x
        page.select_option("#colour", "episode")
        assert fills(page) == np.repeat(fills(page)[::8], 8).tolist()
        page.select_option("#colour", "reward")
        assert fills(page).count(fills(page)[10]) == 1
        page.select_option("#colour", HOSTILE)
        assert len({*fills(page)[:16]}) == len({*fills(page)[16:]}) == len({*fills(page)}) - 1
        assert {*page.locator("#legend span").all_inner_texts()} == {HOSTILE, "<b>low</b>"}
        assert f"{HOSTILE}: {HOSTILE}" in page.inner_text("#facts")
    with opened(tmp_path / "page.html", PHONE, java_script_enabled=False) as page:
        assert "closest reference is temporal" in page.inner_text(".verdict")
        first, second = (page.locator("table").nth(i).bounding_box() for i in range(2))
        assert second["y"] > first["y"] + first["height"] + 20


def test_the_page_of_compare_at_phone_width(opened, tmp_path):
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
    with opened(result.report, PHONE) as page:
        assert page.locator("#ranking a").all_inner_texts() == list(result.methods)
        assert "effective rank" in page.locator("#kept th").all_inner_texts()
        page.select_option("#shown", HOSTILE)
        expect(page.locator(".saliency:visible h3")).to_have_text("What the encoder attends to")
        page.select_option("#shown", "factors")
        point_at(page, 5, page.touchscreen.tap)
        expect(page.locator("#facts b")).to_have_text("state (2, 1)")
        assert "L" in page.evaluate("map.layout.shapes[0].path")  # a held-out episode's states
        assert "Traversals" not in page.inner_text("body")
        page.locator("#ranking a", has_text="ada-tvae").click()  # opens its details
        text = page.inner_text("body")
    for expected in ("Traversals", "reconstructions", "learning curve", "most wrong", "Health: "):
        assert expected in text
    assert "sm.compare(" not in text  # no line can repeat a function of the user's own


def test_the_page_of_inspect_at_every_width(opened, tmp_path, cartpole):
    frames, path = cartpole.observations[:60], tmp_path / "page.html"
    buffer = sm.Buffer(frames, factors={HOSTILE: frames[:, 0]})
    run = {
        f"{HOSTILE} step {step}": nn.Sequential(nn.Tanh(), nn.Linear(4, width), nn.Tanh())
        for step, width in ((0, 9), (5, 1))
    }
    result = sm.inspect(run, buffer, "all", report=path)
    with opened(path, PHONE) as page:
        assert page.locator(".verdict p").all_inner_texts() == result.findings
        drawn = page.evaluate("[...document.images].map(image => image.parentNode.id)")
        assert drawn == ["training", "depth", "kept", "alike"]
        names = [one.name for one in result.measurements]
        assert page.locator("#scores td").first.inner_text() == names[0]
        assert page.locator("#shown option").all_text_contents() == names
        assert "R²" not in page.inner_text("body")
        page.get_by_text("Every probe").click()
        assert "R²" in page.inner_text("details")
        for width in (1280, 1000, 800, 600, 360):
            page.set_viewport_size({"width": width, "height": 740})
            assert page.evaluate(RIGHT_EDGE) <= width


def test_a_page_explains_only_the_scores_that_it_has(cartpole, tmp_path):
    latents, path = cartpole.observations[:200], tmp_path / "page.html"
    words = "A probe predicts", "before and after it", "The denoising factor is"
    with_states = sm.Buffer(latents, states=np.arange(200) % 20, factors={"x": latents[:, 0]})
    with_actions = sm.Buffer(latents, np.arange(200) % 20 == 0, cartpole.actions[:200])
    for buffer, expected in (
        (None, [False, False, False]),
        (with_states, [True, False, True]),
        (with_actions, [True, True, False]),
    ):
        sm.inspect(latents, buffer, report=path)
        assert [phrase in path.read_text() for phrase in words] == expected
