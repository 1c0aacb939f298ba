"""What a buffer alone says of a representation, and how far that has agreed with returns."""

from contextlib import suppress
from typing import Any, NamedTuple, TypedDict, TypeGuard

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import describe
from statemetric.errors import InputError
from statemetric.scores import policy
from statemetric.scores.episodes import Episodes
from statemetric.scores.probing import Probe
from statemetric.scores.values import value_by_episode


class Evidence(TypedDict):
    """Plain data, so that a trial can store it."""

    kind: str  # of data
    policy: Any  # the `PolicyProbe`
    # `Episodes.jackknifed` scores: "policy" and, with rewards, "value"; each with a "... control"
    # for the same latents in shuffled order; and "vectors" for the policy on a Dict's vectors.
    by_episode: dict[str, list[float]]


class Reliability(NamedTuple):
    environments: int
    correlation: float  # Spearman's, between the score and the return, among representations
    right: int  # first choices whose return tied with the best
    cases: int  # first choices: one for each environment and seed


# By score and kind of data, from the experiments `cloning` and `predictors`. On other kinds there
# is no advice.
RELIABILITY = {
    "policy": {
        "images and continuous actions": Reliability(2, 0.76, 5, 6),
        "vectors and continuous actions": Reliability(2, 0.65, 3, 6),
    },
    "value": {
        "vectors and discrete actions": Reliability(2, 0.85, 6, 6),
        "images and discrete actions": Reliability(2, 0.66, 4, 6),
        "vectors and continuous actions": Reliability(1, 0.67, 3, 3),
        "images and continuous actions": Reliability(6, 0.62, 1, 18),
    },
}


def kind_of(episodes: Episodes) -> str:
    parts = describe(episodes.buffer.observations, episodes.buffer.categories)
    seen = "images" if any(part.layout for part in parts) else "vectors"
    return f"{seen} and {'discrete' if episodes.discrete else 'continuous'} actions"


def has_steps(buffer: Buffer | None) -> TypeGuard[Buffer]:
    return buffer is not None and buffer.actions is not None and buffer.episode_starts is not None


def evidence(latents: NDArray[Any], episodes: Episodes) -> Evidence | str:
    """Or why there is none."""
    try:
        cloned = policy.clone(latents, episodes)
    except InputError as error:
        return str(error).rstrip(".")
    if isinstance(cloned, str):
        return cloned
    shuffled, found = np.random.default_rng(episodes.seed).permutation(latents), {}
    with suppress(InputError):  # the rewards are absent or unusable, as the reward probe reports
        found["value"] = value_by_episode(latents, episodes)
        found["value control"] = value_by_episode(shuffled, episodes)
    control = policy.clone(shuffled, episodes) if "mlp" in cloned.predicted else cloned
    fits = {"policy": cloned, "policy control": control, "vectors": policy.of_vectors(episodes)}
    found |= {key: fit.by_episode() for key, fit in fits.items() if isinstance(fit, policy.Cloned)}
    found.setdefault("policy control", found["policy"])
    probe: Probe = policy.as_probe(cloned, episodes, fits["vectors"])  # type: ignore[arg-type]
    return Evidence(kind=kind_of(episodes), policy=probe, by_episode=found)
