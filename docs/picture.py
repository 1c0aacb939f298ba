"""Draw the README's picture from the trials that `make demo` leaves in `out/demo`."""

import io
from pathlib import Path

from PIL import Image

import statemetric as sm
from statemetric.report.figures import png

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    result = sm.compare(
        "statemetric/Noisy-v0",
        ["raw", "random", "beta-vae", "acro", "controllable"],
        env_args={"env": "statemetric/Beacon-v0"},
        agents=4,
        agent_steps=5000,
        train_steps=600,
        out=ROOT / "out" / "demo",
    )
    figures = [result.figure(name) for name in ("learning", "latents")]
    for figure, width in zip(figures, (5.4, 4.8), strict=True):
        figure.set_size_inches(width, 3.3)
    left, right = (Image.open(io.BytesIO(png(figure))) for figure in figures)
    both = Image.new("RGB", (left.width + right.width, max(left.height, right.height)), "white")
    both.paste(left)
    both.paste(right, (left.width, 0))
    both.save(ROOT / "docs" / "demo.png")
