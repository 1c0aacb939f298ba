"""Draw the README's picture from the encoders that `make demo` leaves in `out/demo`."""

from pathlib import Path

import statemetric as sm
from statemetric.report.figures import grid, no_ticks, png
from statemetric.report.latents import principal_plane

ROOT = Path(__file__).parents[1]

mdp = sm.load_mdp("statemetric/XYSquares-v0")
names = ("random", "beta-vae", "beta-tvae", "ada-tvae")
figure, [axes] = grid(1, len(names), 2.4, 2.5)
colours = [(0.15 + 0.1 * x, 0.45, 0.15 + 0.1 * y) for x, y in mdp.factors]
for name, panel in zip(names, axes, strict=True):
    latents = sm.load_encoder(ROOT / "out" / "demo" / "encoders" / name).encode(mdp.observations)
    x, y = principal_plane(latents).T.reshape(2, 8, 8)
    panel.plot(x, y, x.T, y.T, color="#cccccc", linewidth=0.6, zorder=0)
    panel.scatter(x, y, c=colours, s=18)
    rank = sm.score(latents, factors=mdp.factors, dci=False)["factors"]["spearman"]
    panel.set_title(f"{name}: {rank:.2f}")
    panel.spines[:].set_visible(False)
    no_ticks(panel)
(ROOT / "docs" / "demo.png").write_bytes(png(figure))
