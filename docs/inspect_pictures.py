"""Run the two examples of `inspect.md` in full, and draw their pictures. It takes minutes."""

import contextlib
import runpy
import sys
import tempfile
from pathlib import Path

from statemetric.inspection import page
from statemetric.report.figures import png

DOCS = Path(__file__).resolve().parent
DRAW = {"ppo": page.training, "pong": page.probes}

for name in sys.argv[1:] or DRAW:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        result = runpy.run_path(str(DOCS.parent / "examples" / f"inspect_{name}.py"))["result"]
    (DOCS / f"inspect-{name}.png").write_bytes(png(DRAW[name](result.measurements), 90))
