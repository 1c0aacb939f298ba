"""Comparing without an environment: fit on the episodes that the encoders saw, test on others."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.observations import Representation
from statemetric.buffers.blocks import selected, thinned
from statemetric.buffers.buffer import COLUMNS, Buffer
from statemetric.buffers.observations import take
from statemetric.buffers.rows import Joined
from statemetric.scores.episodes import Episodes
from statemetric.scores.evidence import Evidence, evidence, has_steps
from statemetric.scores.probing import check_room

HELD_OUT_SHARE, MOST_HELD_OUT, MOST_FITTED = 0.2, 4000, 10_000  # the last two in rows
# By held-out buffer: the joined one, and the latest latents, since seeds share a fixed encoder.
_JOINED: WeakKeyDictionary[Buffer, Buffer] = WeakKeyDictionary()
_LATEST: WeakKeyDictionary[Buffer, tuple[Any, NDArray[Any]]] = WeakKeyDictionary()


def by_episodes(buffer: Buffer) -> tuple[Buffer, Buffer] | None:
    """Episodes to train on, and others from all over the buffer; None if they are too few.

    Datasets are often sorted by task or by operator, so their end would be a poor test.
    """
    if not has_steps(buffer):
        return None
    episodes = np.cumsum(np.asarray(buffer.episode_starts)) - 1
    order = np.random.default_rng(0).permutation(episodes[-1] + 1)
    so_far = np.bincount(episodes)[order].cumsum()
    held = np.isin(episodes, order[so_far <= min(HELD_OUT_SHARE * len(buffer), MOST_HELD_OUT)])
    if held.sum() < min(HELD_OUT_SHARE * len(buffer), MOST_HELD_OUT) / 2:
        return None

    def part(keep: NDArray[np.bool_]) -> Buffer:
        rows, found = buffer.observations, selected(buffer, keep)
        in_memory = type(rows) is np.ndarray  # only that can go to a worker
        return replace(found, observations=take(rows, np.flatnonzero(keep))) if in_memory else found

    return part(~held), part(held)


def episodes_of(training: Buffer, held_out: Buffer, seed: int) -> Episodes:
    if held_out not in _JOINED:
        both = thinned(training, MOST_FITTED), held_out
        names = [name for name in COLUMNS if getattr(held_out, name) is not None]
        columns: Any = {n: np.concatenate([getattr(own, n) for own in both]) for n in names}
        rows = Joined([own.observations for own in both])
        _JOINED[held_out] = replace(held_out, observations=rows, **columns)
    return Episodes(_JOINED[held_out], seed, len(_JOINED[held_out]) - len(held_out))


def evidence_of(
    made: Representation, training: Buffer, held_out: Buffer, seed: int
) -> Evidence | str | None:
    if not has_steps(held_out):
        return None
    episodes = episodes_of(training, held_out, seed)
    if _LATEST.get(held_out, [None])[0] != made.encode:
        check_room(len(episodes.buffer), made.latents(held_out.subset(slice(1))).shape[1])
        _LATEST[held_out] = made.encode, made.latents(episodes.buffer)
    if not np.isfinite(latents := _LATEST[held_out][1]).all():
        return "the latents are not finite"
    return evidence(latents, episodes)
