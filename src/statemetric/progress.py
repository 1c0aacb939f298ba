"""Progress of long jobs: bars on stderr inside `show_progress()`, and events for a callback."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TimeElapsedColumn

from statemetric.errors import check_call

SECONDS_BETWEEN_LOG_LINES = 10.0

_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Draw progress bars on stderr for the jobs that run inside this `with` block.

    Returns:
        A context manager. Where stderr is no terminal, it prints a line now and then instead.
    """
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    console = Console(stderr=True)
    bars = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    token = _bars.set(bars)
    try:
        with bars:
            yield
    finally:
        _bars.reset(token)


@contextmanager
def task(description: str, total: float) -> Iterator[Callable[..., None]]:
    """Yield a function to call with the amount done so far and, if it changes, what is at work."""
    bars = _bars.get()
    if bars is None:
        yield lambda done, doing="": None
        return
    bar = bars.add_task(description, total=total)
    logged = time.monotonic()

    def update(done: float, doing: str = "") -> None:
        nonlocal logged
        bars.update(bar, completed=done, description=f"{description} {escape(doing)}".strip())
        # A log file cannot redraw a line, so it gets a new one now and then.
        if bars.disable and (doing or time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES):
            logged = time.monotonic()
            bars.console.print(bars.make_tasks_table(t for t in bars.tasks if t.id == bar))

    try:
        yield update
    finally:
        bars.remove_task(bar)


@dataclass(frozen=True)
class Event:
    """What the `callback` of `train_encoder`, `compare` or `benchmark` is called with.

    Attributes:
        kind: "losses" of an encoder, a point on its agents' learning "curve", or its "scores".
        step: The encoder's updates so far, the agents' environment steps, or 0 for scores.
        values: Numbers by name: the loss's terms, the `return`, or the columns of `table()`.
        method: The method's name.
        seed: The encoder's seed.
        environment: The environment's name, or None if there is none.
    """

    kind: str
    step: int
    values: dict[str, float]
    method: str
    seed: int
    environment: str | None = None

    def flat(self) -> dict[str, float]:
        """Flatten the event, for a logger that takes one dict.

        Returns:
            The values as `ENVIRONMENT/METHOD/seed-N/KIND/NAME`, and the step as `KIND/step`.
        """
        run = "/".join(filter(None, (self.environment, self.method, f"seed-{self.seed}")))
        named = {f"{run}/{self.kind}/{name}": value for name, value in self.values.items()}
        return {f"{self.kind}/step": self.step} | named


Callback = Callable[[Event], object]


def check_callback(callback: Callback | None) -> None:
    if callback is not None:
        check_call(callback, 1, "callback must be a function of one argument, an sm.Event.")
