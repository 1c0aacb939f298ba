"""The data behind a page's interactive maps of latent space, which `explorer.js` draws."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, columns_of, take
from statemetric.errors import InputError
from statemetric.report.frames import Frames, Pictures, compressed, thumbnail, tiled
from statemetric.report.latents import MOST_POINTS, principal_components
from statemetric.report.saliency import Encode, highlighted, occlusion_saliency, shared_with
from statemetric.scores.factors import Factor
from statemetric.scores.inputs import moderated
from statemetric.scores.truth import GroundTruth

NEIGHBOURS, SALIENT_FRAMES, LONGEST_RUN, LONGEST_VECTOR = 5, 4, 100, 32
# These limits keep the explorer's share of a page, with plotly.js, under 7 MB.
MOST_MAPS, MOST_VALUES, MOST_LETTERS = 24, 150_000, 60
FRAME_SIDE, SHEET_BYTES, STRIP_BYTES = 84, 1_600_000, 20_000
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class LatentMap:
    name: str
    data: dict[str, Any]  # for the script
    saliency: bytes | None  # a strip of frames
    by_occlusion: bool


class Explorer:
    """The samples that a page shows, with what is known of each, and a map for each representation.

    Where the samples are the states of an MDP, `episodes` is a buffer of visits to them, and
    `picture` may draw a state.
    """

    def __init__(
        self,
        truth: GroundTruth,
        episodes: Buffer | None = None,
        picture: Callable[[int], Pictures] | None = None,
    ) -> None:
        self.truth, self.frames, self._picture = truth, Frames.of(truth.buffer), picture
        self.added: list[LatentMap] = []
        self._timeline, n = episodes or truth.buffer, len(truth.states)
        visits = np.arange(n) if episodes is None else np.asarray(episodes.states)
        starts = getattr(self._timeline, "episode_starts", None)
        count = min(MOST_POINTS, max(20, MOST_VALUES // (len(truth.factors) + LONGEST_VECTOR)))
        self.rows = _in_runs(n, None if episodes else starts, count)

        place = np.full(n, -1)
        place[self.rows] = np.arange(len(self.rows))
        self._places = place[visits]  # per row of the timeline, its sample on the page, or -1
        seen, first = np.unique(self._places, return_index=True)
        self._first = np.full(len(self.rows), -1)  # per sample on the page, its first such row
        self._first[seen[seen >= 0]] = first[seen >= 0]
        self._episodes = None if starts is None else np.cumsum(starts) - 1

    def _at_first_visit(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return np.where(self._first >= 0, values[self._first], np.nan)

    def add(
        self,
        name: str,
        latents: NDArray[Any],
        distance: str = "l2",
        encode: Encode | None = None,
        whole: bool = True,
    ) -> None:
        """Map a representation. Unless `whole`, its `latents` are leading principal components."""
        latents = moderated(latents[self.rows])[0]
        latents = normalize(latents) if distance == "angle" and whole else latents
        latents = latents - latents.mean(0)
        plane = principal_components(latents)
        distances = pairwise_distances(latents, metric="l1" if distance == "l1" else "l2")
        np.fill_diagonal(distances, np.inf)
        nearest = elsewhere = _nearest(distances)
        if self._episodes is not None:
            episode = self._at_first_visit(self._episodes)
            elsewhere = _nearest(np.where(episode[:, None] == episode, np.inf, distances))
        x, y = np.rint(5000 * plane / (np.abs(plane).max() or 1)).astype(int).T.tolist()
        data = {"x": x, "y": y, "nearest": nearest, "elsewhere": elsewhere}
        data["note"] = f"Neighbours are sought in the first {latents.shape[1]} components."
        if whole:
            share = np.square(plane).sum() / (np.square(latents).sum(dtype=float) or np.inf)
            data["note"] = f"The map shows {share:.0%} of the variance; neighbours use all latents."
        neighbours = [far or near for near, far in zip(nearest, elsewhere, strict=True)]
        self.added.append(LatentMap(name, data, *self._saliency(encode, neighbours)))

    def _saliency(self, encode: Encode | None, near: list[list[int]]) -> tuple[bytes | None, bool]:
        if (frames := self.frames) is None:
            return None, False
        chosen = (len(self.rows) * (np.arange(SALIENT_FRAMES) + 0.6) / SALIENT_FRAMES).astype(int)
        rows, heats = self.rows[chosen], []
        with suppress(InputError):  # a user's encoder may refuse frames that it has not seen
            heats = [occlusion_saliency(encode, frames, row) for row in rows] if encode else []
        by_occlusion = bool(heats)
        others = (self.rows[near[i]] for i in chosen)
        heats = heats or list(map(partial(shared_with, frames), rows, others))
        strip = [thumbnail(own, 128) for own in map(highlighted, frames.pictures(rows), heats)]
        apart = np.pad(strip, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=255)
        return compressed(tiled(apart, len(strip)), STRIP_BYTES), by_occlusion

    @property
    def maps(self) -> list[LatentMap]:
        """Those that the page has room for, evenly chosen."""
        places = np.linspace(0, len(self.added) - 1, min(len(self.added), MOST_MAPS))
        return [self.added[round(place)] for place in places]

    @property
    def across(self) -> int:
        return math.isqrt(len(self.rows) - 1) + 1

    @cached_property
    def sheet(self) -> bytes | None:
        """Every sample's frame, in lines of `across`."""
        pictures: Any
        if self._picture is not None:
            pictures = map(self._picture, self.rows)
        elif (frames := self.frames) is not None:
            parts = (self.rows[part] for part in chunks(frames.buffer.observations))
            pictures = (one for rows in parts if len(rows) for one in frames.pictures(rows))
        else:
            return None
        small = np.array([thumbnail(picture, FRAME_SIDE) for picture in pictures])
        return compressed(tiled(small, self.across), SHEET_BYTES)

    def _colours(self) -> list[Factor]:
        truth, rows, timeline = self.truth, self.rows, self._timeline
        found = [
            Factor("factor " * own.name.isdecimal() + own.name, own.values[rows], own.words)
            for own in truth.factors
        ]
        if truth.buffer is not None and self.frames is None:
            for key, column in columns_of(take(truth.buffer.observations, rows[:1])).items():
                if column.size <= LONGEST_VECTOR and len(found) < LONGEST_VECTOR:
                    values = columns_of(take(truth.buffer.observations, rows))[key]
                    entries = enumerate(values.reshape(len(rows), -1).T)
                    found += [Factor(f"{key or 'observation'}[{i}]", own) for i, own in entries]
        if timeline is not None and (rewards := timeline.rewards) is not None and rewards.ndim == 1:
            padding = False if self._episodes is None else timeline.steps_left == 0
            found.append(Factor("reward", self._at_first_visit(np.where(padding, np.nan, rewards))))
        if truth.mdp is not None and truth.q_star is not None:
            found.append(Factor("best reward", truth.mdp.rewards.max(1)[truth.states[rows]]))
            found.append(Factor("optimal value", truth.q_star.max(1)[truth.states[rows]]))
        if (episodes := self._episodes) is None:
            return [*found, Factor("sample number", rows.astype(float))]
        steps = np.arange(len(episodes)) - np.searchsorted(episodes, episodes)
        in_time = {"time in episode": steps, "episode": episodes}
        return found + [Factor(name, self._at_first_visit(own)) for name, own in in_time.items()]

    def _paths(self) -> dict[int, list[int]]:
        """By episode, the samples that it passes through, with -1 for each run that is left out."""
        paths: dict[int, list[int]] = {}
        if self._episodes is not None:
            shown = self._places >= 0
            for row in np.flatnonzero(shown | np.roll(shown, 1)):
                paths.setdefault(int(self._episodes[row]), []).append(int(self._places[row]))
        return paths

    def data(self) -> dict[str, Any]:
        mdp, states = self.truth.mdp, self.truth.states[self.rows]
        labels = [f"sample {row}" for row in self.rows]
        if mdp is not None:
            labels = [f"state {mdp.states[state][:MOST_LETTERS]}" for state in states]
        episodes = self._episodes
        return {
            "labels": labels,
            "colours": [_column(factor) for factor in self._colours()],
            "episodes": None if episodes is None else _plain(self._at_first_visit(episodes)),
            "paths": self._paths(),
            "across": self.across,
            "maps": [own.data for own in self.maps],
        }


def _in_runs(n: int, starts: NDArray[np.bool_] | None, count: int) -> Indices:
    """Up to `count` rows at random. With episodes they are runs of steps, so that paths show."""
    longest = min(LONGEST_RUN, count // 10)
    run = np.arange(n) if starts is None else np.cumsum(starts | (np.arange(n) % longest == 0)) - 1
    order = np.random.default_rng(0).permutation(run[-1] + 1)
    return np.flatnonzero(np.isin(run, order[np.cumsum(np.bincount(run)[order]) <= count]))


def _nearest(distances: NDArray[Any]) -> list[list[int]]:
    """Nearest first, without those at infinity."""
    count = min(NEIGHBOURS, len(distances) - 1)
    some = distances.argpartition(count - 1)[:, :count]
    ranked = np.take_along_axis(some, np.take_along_axis(distances, some, 1).argsort(), 1)
    return [own[np.isfinite(row[own])].tolist() for own, row in zip(ranked, distances, strict=True)]


def _plain(values: NDArray[Any]) -> list[float | None]:
    """Whole numbers exactly, and others to a ten-thousandth of their range."""
    finite = (values := values.astype(float))[np.isfinite(values)]
    span = float(np.ptp(finite) or abs(finite[0]) or 1) if len(finite) else 1
    digits = max(0, 4 - math.floor(math.log10(span)))
    return [round(value, digits) if math.isfinite(value) else None for value in values.tolist()]


def _column(factor: Factor) -> dict[str, Any]:
    name = factor.name[:MOST_LETTERS]
    if not factor.words:
        return {"name": name, "values": _plain(factor.values), "words": None}
    used, codes = np.unique(factor.values.astype(int), return_inverse=True)
    words = [factor.words[code][:MOST_LETTERS] for code in used]
    return {"name": name, "values": codes.tolist(), "words": words}
