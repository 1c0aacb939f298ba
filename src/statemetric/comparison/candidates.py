"""The rows of a comparison. Each makes a representation from the study, or says why it cannot."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete, flatdim
from numpy.typing import NDArray

from statemetric.agents.past import steps_in_model
from statemetric.agents.senses import Encode
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, take
from statemetric.buffers.steps import steps_of
from statemetric.comparison.judge import Judge, ShowFactors
from statemetric.comparison.study import Study
from statemetric.encoders.encoder import Encoder, as_function, load_encoder
from statemetric.encoders.networks import MakeNetwork
from statemetric.errors import InputError
from statemetric.identity import digest
from statemetric.learn.method import Method, completed, summary, with_defaults
from statemetric.methods.registry import METHODS
from statemetric.methods.training import USUAL_C_T, train_encoder
from statemetric.methods.untrained import Random, Raw


@dataclass(frozen=True)
class Skipped:
    reason: str


@dataclass(frozen=True)
class Representation:
    encode: Encode
    experience: str  # what it learned from, in words
    sees: str = "observations"  # or "factors"
    encoder: Encoder | None = None  # if it is of our kind, and so can be stored
    trained_on: str | None = None  # the reference that it was trained to match
    distance: str = "l2"  # in which it was trained, and is scored
    replayed: Buffer | None = None  # steps that its agents start with

    @staticmethod
    def of(encoder: Encoder, experience: str, method: Method | None) -> "Representation":
        trained = (method.target, method.distance) if method else (None, "l2")
        return Representation(encoder.encode, experience, "observations", encoder, *trained)

    def latents(self, buffer: Buffer) -> NDArray[Any]:
        rows = getattr(buffer, self.sees)
        return np.concatenate([self.encode(take(rows, part)) for part in chunks(rows)])


class Candidate:
    carried: ClassVar[bool] = True  # its code goes with it to a worker
    summary = ""  # one sentence
    role: str | None = None  # for the verdict: "raw", "untrained" or "yardstick"
    local = False  # it stays in the user's process
    network: MakeNetwork | None = None  # for opening its stored encoders

    def obstacle(self, study: Study, own_agent: bool) -> str | None:
        """Why it cannot apply, where that is known before any work."""
        return None

    def identity(self, study: Study) -> Any:
        """All that decides its trials, besides the study, the judge and the seed."""
        raise NotImplementedError

    def make(
        self, study: Study, judge: Judge | None, seed: int, device: str
    ) -> Representation | Skipped:
        raise NotImplementedError


class Trained(Candidate):
    """A method, trained offline on the study's buffer."""

    def __init__(self, method: Method) -> None:
        self.method, self.summary = method, summary(method)
        self.network = method.network if callable(method.network) else None
        if isinstance(method, Random):
            self.role = "raw" if isinstance(method, Raw) else "untrained"

    def obstacle(self, study: Study, own_agent: bool) -> str | None:
        if "exact metric" in self.method.needs and study.metric is None:
            return "It needs the exact metric, and there is no finite model here."
        return None

    def _fitted(self, study: Study) -> Method:
        """The study's budget and `c_t` fill in the options that the user left alone."""
        steps = study.train_steps or max(10, round(completed(self.method).steps * study.effort))
        learns_metric = {"metric", "metric if any"} & {*self.method.needs}
        shared = {"gamma": study.c_t} if learns_metric else {}
        return with_defaults(self.method, {"steps": steps, **shared})

    def identity(self, study: Study) -> Any:
        method = self._fitted(study)
        return type(self), type(method), method.options()

    def make(
        self, study: Study, judge: Judge | None, seed: int, device: str
    ) -> Representation | Skipped:
        method, metric = self._fitted(study), None
        as_estimated = getattr(method, "gamma", USUAL_C_T) == study.c_t and method.layout is None
        if "exact metric" in method.needs:
            metric = study.metric
        elif {"metric", "metric if any"} & {*method.needs} and as_estimated:
            metric = study.estimate  # type: ignore[assignment]
        try:
            encoder = train_encoder(study.training, method, seed, device=device, metric=metric)
        except InputError as error:
            return Skipped(str(error))
        return Representation.of(encoder.cpu(), offline(study) if method.steps else "none", method)


class Replaying(Trained):
    """The fair control: encoders saw the buffer, so agents on the raw observation do too."""

    def __init__(self) -> None:
        super().__init__(Raw())
        self.summary = "The observation itself, with the buffer already in the agents' replay."

    def obstacle(self, study: Study, own_agent: bool) -> str | None:
        task, buffer = study.task, study.training
        if task is None or own_agent:
            return "It is about the replay of our agents, and none runs here."
        try:
            taken = steps_of(buffer).taken
            if task.model is not None:
                steps_in_model(buffer, task.model, task.first_action)
        except InputError as error:
            return str(error)
        assert buffer.actions is not None
        actions, space = buffer.actions[taken].reshape(len(taken), -1), task.action_space
        if isinstance(space, Discrete):
            fit = actions.shape[1] == 1 and all(
                np.isin(actions[:, 0] - space.start, range(space.n))
            )
        else:
            fit = actions.shape[1] == flatdim(space)
        return None if fit else f"The buffer's actions are not those of {space}."

    def make(
        self, study: Study, judge: Judge | None, seed: int, device: str
    ) -> Representation | Skipped:
        made = super().make(study, judge, seed, device)
        if isinstance(made, Skipped):
            return made
        return replace(made, experience=f"{offline(study)}, replayed", replayed=study.training)


class Given(Candidate):
    """The user's encoder, the same for every seed."""

    summary = "Your encoder."
    local = True

    def __init__(self, name: str, encoder: Any) -> None:
        self._representation = replace(users(name, encoder, "yours"), encoder=None)
        self._source = encoder

    def identity(self, study: Study) -> Any:
        """What it gives says more than its code can, as that may read files or call a server."""
        made = self._representation
        return digest(
            (made.latents(study.scored_rows), made.latents(study.held_out), made.distance)
        )

    def make(self, study: Study, judge: Judge | None, seed: int, device: str) -> Representation:
        return self._representation


@dataclass
class Fitted(Candidate):
    """The user's `fit(buffer, seed)`, called for each seed as our methods are."""

    name: str
    fit: Callable[[Buffer, int], Any]
    _last: tuple[int, Representation] | None = field(default=None, init=False)

    summary = "Your encoder, trained anew for each seed."
    local = True

    def identity(self, study: Study) -> Any:
        return type(self), self.fit

    def make(
        self, study: Study, judge: Judge | None, seed: int, device: str
    ) -> Representation | Skipped:
        if self._last is None or self._last[0] != seed:  # `evaluate` asks for it once more
            if (encoder := self.fit(study.training, seed)) is None:
                raise InputError(f'"{self.name}" gave None. It must return the encoder it trained.')
            made = users(self.name, encoder, offline(study))
            try:
                made.latents(study.scored_rows)
            except InputError as error:
                return Skipped(f"With seed {seed}: {str(error).partition('. ')[0]}.")
            storable = made.encoder and made.encoder.make_network is None
            self._last = seed, made if storable else replace(made, encoder=None)
        return self._last[1]


class Factors(Candidate):
    summary = "The true factors, as a yardstick."
    role = "yardstick"

    def obstacle(self, study: Study, own_agent: bool) -> str | None:
        rows, task = study.scored_rows, study.task
        if rows.factors is None:
            return "There are no true factors here."
        if own_agent:
            return "Your evaluate function takes encoders of observations."
        if task is not None and not task.tabular:
            env = task.make()
            told = "factors" in env.reset(seed=0)[1]
            if not told or len(ShowFactors(env, rows).reset(seed=0)[0]) != rows.factors.shape[1]:
                return "The environment does not give the buffer's factors in its info."
        return None

    def identity(self, study: Study) -> Any:
        return type(self)

    def make(self, study: Study, judge: Judge | None, seed: int, device: str) -> Representation:
        return Representation(np.float64, "none", "factors", trained_on="factors")  # type: ignore[arg-type]


def offline(study: Study) -> str:
    rows = study.training
    steps = len(rows) if rows.episode_starts is None else int((rows.steps_left > 0).sum())
    return f"offline, {steps:,} steps"


def users(name: str, encoder: Any, experience: str) -> Representation:
    """One that we trained remembers its method, and so its target and its distance."""
    if isinstance(encoder, str | os.PathLike):
        encoder = load_encoder(encoder)
    if not isinstance(encoder, Encoder):
        return Representation(as_function(encoder, f'"{name}"'), experience)
    kind = METHODS.get(encoder.info.get("method", ""))
    method = None if kind is None else kind()
    if method and encoder.info.get("settings", {}).get("supervised"):
        method = with_defaults(method, {"supervised": True})
    return Representation.of(encoder, experience, method)
