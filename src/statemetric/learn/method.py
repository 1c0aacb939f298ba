"""A method: its settings, what it needs, how it samples, and how it builds its objective."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.buffers import sampling
from statemetric.buffers.buffer import Buffer
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import Tensors
from statemetric.encoders.networks import CUSTOM, HEADLESS, Architecture, MakeNetwork
from statemetric.encoders.trunks import TRUNKS
from statemetric.errors import InputError, check_call, check_choice, check_count, check_number
from statemetric.learn.augmentation import random_shifts
from statemetric.learn.batch import Batch
from statemetric.learn.objective import Objective, Setup, Terms
from statemetric.learn.trainer import Optimisation

METRIC_NEEDS = ("metric", "metric if any", "exact metric")
NEEDS = ("time", "factors", "actions", "rewards", *METRIC_NEEDS)
NETWORKS = tuple(name for name in TRUNKS if name not in HEADLESS)
MOST_UNITS, MOST_BATCH, MOST_MEMORY = 100_000, 1_000_000, 10_000
MEMORY_SETTINGS = ("memory", "memory_size", "sequence_length")
Rows = NDArray[np.int64]
Augment = Callable[[Tensors, torch.Generator], Tensors]
T = TypeVar("T")
M = TypeVar("M", bound="Method")


def unless_set(default: T) -> T:
    """Declares an open setting: None until the user, a caller's budget or `completed` sets it."""
    return field(default=None, metadata={"default": default})  # type: ignore[return-value]


class Trained(NamedTuple):
    objective: Objective
    buffer: Buffer
    batch_of: Callable[[Rows], Batch]


@dataclass(frozen=True, kw_only=True)
class Method:
    """A way to train an encoder. Subclass it with a `loss`, or with an `objective` that has heads.

    Decorate the subclass with `@dataclass(frozen=True)` to give it settings of its own, or to fix
    ours. A setting that is None is open: `compare` or `Auxiliary` may fill it in, and otherwise it
    gets the default in brackets when training starts.

    Attributes:
        steps: The number of gradient updates (1500).
        batch: Samples per update (512 where observations are small or repeat, else 64).
        rate: AdamW's learning rate (0.003).
        anneal: Whether the learning rate falls to 0 over the second half of the run (True).
        weight_decay: AdamW's weight decay (1).
        latents: The number of latent dimensions (9).
        network: "small", "conv", "points", "mlp", "paper", or a function
            `make(input_shape, outputs)`.
        width: The width of hidden layers.
        largest_side: Larger images are shrunk by a whole factor to at most this many pixels.
        standardise: Whether inputs are scaled by the buffer's mean and deviation (True). "whiten"
            also decorrelates vectors, and subtracts the mean frame from images.
        shift: Each sampled image is shifted at random by up to this many pixels.
        layout: An image's axes, such as "CHW", or "flat". None infers them.
        memory: Whether a GRU carries a state through each episode, from the observations and the
            actions so far. It is trained on subsequences.
        memory_size: The GRU's units.
        sequence_length: The most steps in a subsequence, and so the longest delay that is learned.
        name: A class attribute, as are the next four: its name in `compare`.
        target: The reference distance that it is trained to match, if any.
        distance: Its loss's distance between latents: "l2", "l1" or "angle".
        normalised: Whether the latents go through a LayerNorm.
        memory_obstacle: Why its loss does not allow memory, if it does not.
    """

    steps: int = unless_set(1500)
    batch: int | None = None
    rate: float = unless_set(3e-3)
    anneal: bool = unless_set(True)
    weight_decay: float = unless_set(1.0)
    latents: int = unless_set(9)
    network: str | MakeNetwork = "small"
    width: int = 128
    largest_side: int = 96
    standardise: bool | str = unless_set(True)
    shift: int = 0
    layout: str | None = None
    memory: bool = False
    memory_size: int = 64
    sequence_length: int = 64

    name: ClassVar[str] = "Method"
    target: ClassVar[str | None] = None
    distance: ClassVar[str] = "l2"
    variational: ClassVar[bool] = False  # the network gives log-variances too, and has a decoder
    normalised: ClassVar[bool] = False
    networks: ClassVar[tuple[str, ...]] = NETWORKS
    heads_use_width: ClassVar[bool] = True  # so `width` has an effect under any network
    memory_obstacle: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __post_init__(self) -> None:
        _check_declared(type(self))
        for name in setting_names(self):
            if isinstance(value := getattr(self, name), np.generic):
                object.__setattr__(self, name, value.item())  # JSON takes no NumPy scalar
        if completed(self) is self:  # otherwise the completed copy has just checked itself
            self._check()

    def _check(self) -> None:
        """Validate the settings, none of which is open."""
        check_count("steps", self.steps, 0)
        check_count("shift", self.shift, 0)
        check_count("largest_side", self.largest_side)
        for name, most in (("latents", MOST_UNITS), ("width", MOST_UNITS), ("batch", MOST_BATCH)):
            if name != "batch" or self.batch is not None:
                check_count(name, getattr(self, name))
                if getattr(self, name) > most:
                    raise InputError(f"{name} is {getattr(self, name):,}; the limit is {most:,}.")
        self._check_memory()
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
        a = self.architecture()
        sets_features = a.memory and a.network == CUSTOM
        if not (self.heads_use_width or sets_features) and a.network in ("paper", *HEADLESS):
            self._refuse("with this network", "width")
        if self.network == "points" and (self.variational or a.decodes):
            raise InputError('The network "points" has no decoder. Use "conv" or "small".')
        if not isinstance(self.layout, str | None):
            raise InputError(f'layout must be text such as "CHW", not {self.layout!r}.')
        if isinstance(self.needs, str):
            raise InputError(f'{self.name}.needs is text. Write it as a set: {{"{self.needs}"}}.')
        for need in self.needs:
            check_choice("need", need, NEEDS)
        check_choice("distance", self.distance, ("l2", "l1", "angle"))

    def _check_memory(self) -> None:
        check_choice("memory", self.memory, (True, False))
        for name, least in (("memory_size", 1), ("sequence_length", 2)):
            check_count(name, value := getattr(self, name), least)
            if value > MOST_MEMORY:
                raise InputError(f"{name} is {value:,}; the limit is {MOST_MEMORY:,}.")
        if not self.memory:
            self._refuse("without memory", *MEMORY_SETTINGS[1:])
        elif self.memory_obstacle:
            raise InputError(
                f"{self.name} cannot have memory: {self.memory_obstacle}. Leave memory out, or "
                "use another method, such as the default."
            )

    def _refuse(self, when: str, *names: str) -> None:
        """Refuse a change to settings that the others leave without effect."""
        for f in _settings(self):
            if f.name in names and getattr(self, f.name) != f.metadata.get("default", f.default):
                raise InputError(f"{f.name} has no effect on {self.name} {when}. Leave it out.")

    @property
    def needs(self) -> Collection[str]:
        """What its batches must hold: any of "time", "actions", "rewards" and "metric"."""
        return ()

    @property
    def reads_actions(self) -> bool:
        """Whether its encoder is given the action before each observation, if there is one."""
        return self.memory

    @property
    def reads_points(self) -> bool:
        """Whether its encoder describes images by their salient points."""
        return self.network == "points"

    def sampler(self, buffer: Buffer) -> sampling.Sampler:
        """Choose the rows of each batch: transitions if it needs time, actions or rewards.

        Args:
            buffer: The training data.

        Returns:
            A function `(rng, size)` that gives row numbers of shape (members, size). In a masked
            array, the masked members are padding, and are false in `batch.valid`.
        """
        in_time = {"time", "actions", "rewards"} & {*self.needs}
        return (sampling.consecutive_pairs if in_time else sampling.single_rows)(buffer)

    def augmentation(self, buffer: Buffer) -> Augment | None:
        """Choose how each sampled observation is altered. By default only by `shift`.

        Args:
            buffer: The training data.

        Returns:
            None, or a function `(inputs, generator)` that gives new inputs of the same shape,
            (members, size, …): a tensor, or a dict by trunk name if the encoder has several
            trunks. Equal observations are separate there, and are not merged after.
        """
        return partial(random_shifts, self.shift) if self.shift else None

    def loss(self, latents: Tensor, batch: Batch) -> Terms:
        """Compute the loss of one batch.

        Args:
            latents: The members' latents, of shape (members, size, k).
            batch: Their actions, rewards and so on.

        Returns:
            Scalar tensors by name, whose sum is minimised.
        """
        raise InputError(f"{self.name} has nothing to learn by. Give it a loss or an objective.")

    def objective(self, setup: Setup) -> Objective:
        """Build the module that computes the loss. Override this, not `loss`, to add heads.

        Args:
            setup: The new encoder, and the size of the actions.

        Returns:
            The objective. The default one calls `loss`.
        """
        return _LossOnly(setup, self)

    def options(self) -> dict[str, Any]:
        """List the settings.

        Returns:
            Each one's value by name; its default if it is open and does not depend on the data.
        """
        done = completed(self)
        return {name: getattr(done, name) for name in setting_names(self)}

    def pairs(self, rows: Rows) -> tuple[Rows, Rows]:
        """The sampled rows between which `batch.distances` holds the metric; they broadcast."""
        return rows[0][:, None], rows[0]

    def resolved(self, buffer: Buffer) -> Self:
        """The method with every setting filled in, those that depend on the data too."""
        done = completed(self)
        return done if done.batch else replace(done, batch=sampling.usual_batch(buffer))

    def with_memory(self) -> "Method":
        """The method that stands for this one where memory is asked for."""
        return self

    def check_training_data(self, buffer: Buffer) -> None:
        """Refuse a whole buffer from which it could learn nothing."""

    def fit_directly(self, encoder: Encoder, buffer: Buffer, generator: torch.Generator) -> None:
        """Set the weights in closed form, if the method makes no updates."""

    def after_updates(self, trained: Trained, generator: torch.Generator) -> None:
        """Complete the encoder."""

    def architecture(self) -> Architecture:
        return Architecture(
            CUSTOM if callable(self.network) else self.network,
            *(self.latents, self.width, self.largest_side, self.variational, self.normalised),
            centred=self.standardise == "whiten",
            memory=self.memory_size * self.memory,
        )

    def optimisation(self) -> Optimisation:
        return Optimisation(self.steps, self.rate, self.anneal, self.weight_decay)


class _LossOnly(Objective):
    def __init__(self, setup: Setup, method: Method) -> None:
        super().__init__(setup)
        self.method = method

    def forward(self, batch: Batch) -> Terms:
        return self.method.loss(self.latents(batch), batch)


def _settings(method: Method | type[Method]) -> list[Field[Any]]:
    return [f for f in fields(method) if f.init and f.name not in ("needs", "name")]


def setting_names(method: Method | type[Method]) -> list[str]:
    return [f.name for f in _settings(method)]


def with_defaults(method: M, defaults: Mapping[str, Any]) -> M:
    """The method with these values for those of its settings that are open."""
    left = [name for name in setting_names(method) if getattr(method, name) is None]
    filled = {name: defaults[name] for name in left if name in defaults}
    return replace(method, **filled) if filled else method


def completed(method: M) -> M:
    """The method with its own defaults for the open settings that do not depend on the data."""
    own = {f.name: f.metadata["default"] for f in _settings(method) if "default" in f.metadata}
    return with_defaults(method, own)


def changed(method: Method) -> dict[str, Any]:
    """The arguments that build this method from its class."""
    values = ((f, getattr(method, f.name)) for f in _settings(method))
    return {f.name: value for f, value in values if repr(value) != repr(f.default)}


def has_user_code(method: Method) -> bool:
    return callable(method.network) or not type(method).__module__.startswith("statemetric.")


def recorded(method: Method) -> dict[str, Any]:
    """Its settings as plain data, to store beside what it made."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, bool | int | float | str | None):
            return value
        return getattr(value, "__name__", type(value).__name__) if callable(value) else repr(value)

    unused = () if method.memory else MEMORY_SETTINGS
    return {name: plain(value) for name, value in method.options().items() if name not in unused}


def summary(method: Method) -> str:
    """The first line of its own docstring; a dataclass without one gets its signature."""
    words = inspect.cleandoc(type(method).__doc__ or "").partition("\n")[0]
    return "Your method." if not words or words.startswith(f"{type(method).__name__}(") else words


def _check_declared(kind: type[Method]) -> None:
    """A default that `dataclass` has not seen would lose to the inherited one without a word."""
    for cls in kind.__mro__[: kind.__mro__.index(Method)]:
        annotated = vars(cls).get("__annotations__", {})
        seen = annotated if "__dataclass_fields__" in vars(cls) else {}
        for name in setting_names(kind):
            if name in vars(cls) and name not in seen and issubclass(cls, Method):
                raise InputError(
                    f"{cls.__name__}.{name} would be ignored. Decorate the class with "
                    f"@dataclass(frozen=True), and annotate it, as in `{name}: "
                    f"{type(vars(cls)[name]).__name__} = {vars(cls)[name]!r}`."
                )
