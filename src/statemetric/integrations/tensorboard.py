"""A callback that writes TensorBoard's event files."""

import re
import weakref
from typing import Any

from statemetric.errors import import_extra
from statemetric.files.atomic import PathLike, check_output
from statemetric.progress import Event


class TensorBoard:
    """A `callback` for `train_encoder`, `compare` and `benchmark`. Needs the extra `tensorboard`.

    Args:
        folder: Each run gets `ENVIRONMENT/METHOD/seed-N` in it, with the tags `KIND/NAME`.
    """

    def __init__(self, folder: PathLike) -> None:
        import_extra("tensorboard", "tensorboard")
        self._folder = check_output(folder, folder=True)
        self._names: dict[tuple[str | None, ...], str] = {}
        self._writer: Any = None

    def _safe(self, *path: str | None) -> str:
        """A folder's name for the last of `path`, which is any text. No sibling has the same."""
        if path not in self._names:
            stem = re.sub(r"[^\w.-]+", "-", path[-1] or "").strip(".-")[:100] or "run"
            taken = {name.casefold() for own, name in self._names.items() if own[:-1] == path[:-1]}
            while stem.casefold() in taken:
                stem += "_"
            self._names[path] = stem
        return self._names[path]

    def __call__(self, event: Event) -> None:
        from torch.utils.tensorboard import SummaryWriter

        task = self._safe(event.environment) if event.environment else ""
        run = (
            self._folder / task / self._safe(event.environment, event.method) / f"seed-{event.seed}"
        )
        if self._writer is None or self._writer.log_dir != str(run):
            if self._writer is not None:
                self._writer.close()  # each holds a thread and a file
            # A run that is repeated, or resumed, hides the points that it logged before.
            self._writer = SummaryWriter(str(run), purge_step=0)
            weakref.finalize(self, self._writer.close)
        for name, value in event.values.items():
            self._writer.add_scalar(f"{event.kind}/{name}", value, event.step)
        self._writer.flush()
