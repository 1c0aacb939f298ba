"""A method: its own options, what it needs, how it samples, and how it builds its objective."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.encoders.networks import NETWORKS, MakeNetwork
from statemetric.errors import InputError, check_call, check_choice, check_count, check_number
from statemetric.identity import is_users
from statemetric.learn.batch import Batch
from statemetric.learn.objective import Objective, Setup, Terms

METRIC_NEEDS = ("metric", "metric if any", "exact metric")
NEEDS = ("time", "factors", "actions", "rewards", *METRIC_NEEDS)
MOST_UNITS, MOST_BATCH = 100_000, 1_000_000
Rows = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class Method:
    """A way to train an encoder. Subclass it with a `loss`, or with an `objective` that has heads.

    Decorate the subclass with `@dataclass(frozen=True)` to give it options of its own, or other
    defaults. `needs` names what its batches must hold: "time", "actions", "rewards" or "metric".
    """

    steps: int = 1500
    batch: int | None = None  # 512 where that is cheap, else 64
    rate: float = 3e-3  # Adam's
    anneal: bool = True  # lower the rate to 0 over the second half of the run
    weight_decay: float = 1.0
    latents: int = 9
    network: str | MakeNetwork = "small"
    width: int = 128
    largest_side: int = 96  # larger images are shrunk by a whole factor
    standardise: bool | str = True  # "whiten" also decorrelates vectors, and centres images
    layout: str | None = None
    # Options that were set by name, even if to their defaults. `compare` leaves these alone.
    _named: tuple[str, ...] = field(default=(), repr=False, compare=False)

    name: ClassVar[str] = "Method"
    target: ClassVar[str | None] = None  # the reference that it is trained to match
    distance: ClassVar[str] = "l2"  # between latents, in its loss: "l2", "l1" or "angle"
    variational: ClassVar[bool] = False  # the network gives log-variances too, and has a decoder
    normalised: ClassVar[bool] = False  # the latents go through a LayerNorm
    networks: ClassVar[tuple[str, ...]] = NETWORKS

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __new__(cls, *_: Any, **options: Any) -> Self:
        """Only here can a given default be told from none. `replace` gives all, and `_named`."""
        made = super().__new__(cls)
        if options and "_named" not in options:
            vars(made)["_given"] = tuple(options)
        return made

    def __post_init__(self) -> None:
        _check_declared(type(self))
        given = vars(self).pop("_given", ())
        object.__setattr__(self, "_named", tuple(sorted({*self._named, *given})))
        for option in fields(self):
            if isinstance(value := getattr(self, option.name), np.generic):
                object.__setattr__(self, option.name, value.item())  # JSON takes no NumPy scalar
        check_count("steps", self.steps, 0)
        check_count("largest_side", self.largest_side)
        for name, most in (("latents", MOST_UNITS), ("width", MOST_UNITS), ("batch", MOST_BATCH)):
            if name != "batch" or self.batch is not None:
                check_count(name, getattr(self, name))
                if getattr(self, name) > most:
                    raise InputError(f"{name} is {getattr(self, name):,}; the limit is {most:,}.")
        check_number("rate", self.rate, zero=False)
        check_number("weight_decay", self.weight_decay)
        check_choice("anneal", self.anneal, (True, False))
        check_choice("standardise", self.standardise, (True, False, "whiten"))
        if isinstance(self.network, nn.Module):
            raise InputError(
                "network is a module, but each run builds its own. "
                "Give a function: make(input_shape, outputs) -> module."
            )
        if callable(self.network):
            check_call(self.network, 2, "network must take two arguments: input_shape and outputs.")
        else:
            check_choice("network", self.network, self.networks)
        if not isinstance(self.layout, str | None):
            raise InputError(f'layout must be text such as "CHW", not {self.layout!r}.')
        if isinstance(self.needs, str):
            raise InputError(f'{self.name}.needs is text. Write it as a set: {{"{self.needs}"}}.')
        for need in self.needs:
            check_choice("need", need, NEEDS)
        check_choice("distance", self.distance, ("l2", "l1", "angle"))

    @property
    def needs(self) -> Collection[str]:
        return ()

    @property
    def bottleneck(self) -> int:
        """If not 0, the network gives this many features, and a last MLP makes the latents."""
        return 0

    @property
    def decodes(self) -> bool:
        """The encoder has a decoder, even if it is not variational."""
        return False

    def sampler(self, buffer: Buffer) -> sampling.Sampler:
        """A function `(rng, size)` that gives (members, size) row numbers of the buffer.

        By default a row and the next if the method needs time, actions or rewards; else one row.
        """
        in_time = {"time", "actions", "rewards"} & {*self.needs}
        return (sampling.consecutive_pairs if in_time else sampling.single_rows)(buffer)

    def loss(self, latents: Tensor, batch: Batch) -> Terms:
        """Named terms, whose sum is minimised, from latents of shape (members, size, k)."""
        raise InputError(f"{self.name} has nothing to learn by. Give it a loss or an objective.")

    def objective(self, setup: Setup) -> Objective:
        """The module that turns a batch into terms. Override this, not `loss`, to add heads."""
        return _Headless(setup, self)

    def pairs(self, rows: Rows) -> tuple[Rows, Rows]:
        """The sampled rows between which `batch.distances` holds the metric; they broadcast."""
        return rows[0][:, None], rows[0]

    def resolved(self, buffer: Buffer) -> Self:
        """The method with the options that depend on the data filled in."""
        return self if self.batch else replace(self, batch=sampling.usual_batch(buffer))

    def idle(self) -> set[str]:
        """The options that have no effect, given the others."""
        return set() if self.network in ("small", "mlp") else {"width"}

    def options(self) -> dict[str, Any]:
        """The options that have an effect."""
        idle = self.idle()
        return {name: getattr(self, name) for name in option_names(self) if name not in idle}


class _Headless(Objective):
    def __init__(self, setup: Setup, method: Method) -> None:
        super().__init__(setup)
        self.method = method

    def forward(self, batch: Batch) -> Terms:
        return self.method.loss(self.latents(batch), batch)


def option_names(method: Method | type[Method]) -> list[str]:
    return [f.name for f in fields(method) if f.name not in ("_named", "needs", "name")]


def chosen(method: Method) -> set[str]:
    """The options that somebody set, as against those left at their defaults."""
    changed = (
        f.name
        for f in fields(method)
        if f.compare and repr(getattr(method, f.name)) != repr(f.default)
    )
    return {*method._named, *changed}


def with_defaults(method: Method, defaults: Mapping[str, Any]) -> Method:
    """The method with these values for those of its options that nobody set."""
    free = {*option_names(method)} - chosen(method)
    return replace(method, **{name: value for name, value in defaults.items() if name in free})


def recorded(method: Method) -> dict[str, Any]:
    """Its options as plain data, to store beside what it made."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, bool | int | float | str | None):
            return value
        return getattr(value, "__name__", type(value).__name__) if callable(value) else repr(value)

    return {name: plain(value) for name, value in method.options().items()}


def users_parts(method: Method) -> tuple[type | None, dict[str, Any]]:
    """What `recorded` cannot describe: a class of the user's, and options such as a network."""
    plain = recorded(method)
    options = {k: v for k, v in method.options().items() if type(v) is not type(plain[k])}
    return type(method) if is_users(type(method).__module__) else None, options


def summary(method: Method) -> str:
    """The first line of its own docstring; a dataclass without one gets its signature."""
    words = inspect.cleandoc(type(method).__doc__ or "").partition("\n")[0]
    return "Your method." if not words or words.startswith(f"{type(method).__name__}(") else words


def _check_declared(kind: type[Method]) -> None:
    """A default that `dataclass` has not seen would lose to the inherited one without a word."""
    for cls in kind.__mro__[: kind.__mro__.index(Method)]:
        annotated = vars(cls).get("__annotations__", {})
        seen = annotated if "__dataclass_fields__" in vars(cls) else {}
        for name in option_names(kind):
            if name in vars(cls) and name not in seen and issubclass(cls, Method):
                raise InputError(
                    f"{cls.__name__}.{name} would be ignored. Decorate the class with "
                    f"@dataclass(frozen=True), and annotate it, as in `{name}: "
                    f"{type(vars(cls)[name]).__name__} = {vars(cls)[name]!r}`."
                )
