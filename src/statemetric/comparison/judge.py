"""The agents that judge every row alike, and their learning curves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric.agents.lockstep import LockstepDQNs
from statemetric.agents.past import latest_steps, steps_in_model
from statemetric.agents.protocol import Agents, Policy
from statemetric.agents.sac import SoftActorCritics
from statemetric.agents.senses import Encode, Encoded, Env, episode_returns, normalised, scaling
from statemetric.agents.settings import DQNSettings
from statemetric.agents.table import TableDQNs
from statemetric.buffers.buffer import Buffer
from statemetric.comparison.task import Task
from statemetric.errors import notice
from statemetric.limits import check_memory
from statemetric.mdp.values import policy_return

MOST_EPISODES, FINAL_EPISODES = 8, 24  # of one agent at one time; of an encoder's at the last
MOST_REPLAY_BYTES, MOST_BYTES_IN_LOCKSTEP, MOST_IN_LOCKSTEP = 512 << 20, 1 << 30, 32


@dataclass(frozen=True)
class Judge:
    settings: DQNSettings
    agents: int  # per encoder
    times: tuple[int, ...]  # when greedy policies are tested; the last is the budget

    def seeds(self, seed: int) -> list[int]:
        """The same for every row. More agents leave the first ones as they were."""
        return np.random.default_rng([seed, 1]).integers(2**30, size=self.agents).tolist()


def geometric_times(steps: int, span: int, points: int) -> tuple[int, ...]:
    return tuple(
        np.unique(np.geomspace(max(steps / span, 1), steps, points).round()).astype(int).tolist()
    )


class ShowFactors(gym.Wrapper[Any, Any, Any, Any]):
    """Shows `info["factors"]` as a row of this buffer's: words become its codes."""

    def __init__(self, env: Env, buffer: Buffer) -> None:
        super().__init__(env)
        self._words = buffer.factor_words

    def _row(self, factors: Any) -> NDArray[np.float64]:
        parts = factors.values() if isinstance(factors, Mapping) else [factors]
        cells = [cell for part in parts for cell in np.ravel(part).tolist()]
        for column, words in enumerate(self._words or ()):
            if words:  # one that the buffer never saw gets the next code
                cells[column] = (*words, str(cells[column])).index(str(cells[column]))
        return np.array(cells, np.float64)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(**arguments)
        return self._row(info.get("factors", ())), info

    def step(self, action: Any) -> Any:
        _, *outcome, info = self.env.step(action)
        return self._row(info["factors"]), *outcome, info


def _policies(agents: Agents, times: Sequence[int]) -> Iterator[Sequence[Policy]]:
    for time in times:
        agents.advance(time)
        yield agents.greedy()


def curves_on_table(
    task: Task, judge: Judge, latents: NDArray[Any], seed: int, replayed: Buffer | None = None
) -> NDArray[Any]:
    """(agents, times): exact returns, from one row of latents per state."""
    mdp, inputs, seeds, curves = task.mdp, normalised(latents, latents), judge.seeds(seed), []
    assert mdp is not None

    @cache  # agents that have learned hold the same few policies
    def return_of(actions: bytes) -> float:
        return policy_return(mdp, np.frombuffer(actions, np.intp), task.episode_steps)

    for first in range(0, len(seeds), MOST_IN_LOCKSTEP):
        own = seeds[first : first + MOST_IN_LOCKSTEP]
        agents = TableDQNs(mdp, inputs, task.episode_steps, judge.settings, own)
        if replayed is not None:
            agents.remember(steps_in_model(replayed, mdp, task.first_action))
        returns = [
            [return_of(act(agents.inputs).tobytes()) for act in policies]
            for policies in _policies(agents, judge.times)
        ]
        curves.append(np.transpose(returns))
    return np.concatenate(curves)


def within_memory(s: DQNSettings, inputs: int, given: int = 0) -> DQNSettings:
    wanted = min(s.capacity, s.steps) + given
    return s._replace(capacity=max(1, min(wanted, MOST_REPLAY_BYTES // (8 * inputs))))


def _test_episodes(task: Task, judge: Judge) -> list[int]:
    """Per agent and time: as many as fit into a quarter of its steps, and more for the last."""
    fitting = judge.settings.steps // (4 * len(judge.times) * task.episode_steps)
    each = min(max(fitting, 1), MOST_EPISODES)
    final = -(-FINAL_EPISODES // max(judge.agents, 2 if judge.settings.steps > 1000 else 8))
    return [each] * (len(judge.times) - 1) + [max(each, final)]


def curves_in_env(
    task: Task,
    judge: Judge,
    encode: Encode,
    sample: NDArray[Any],
    seed: int,
    factors_of: Buffer | None = None,
    replayed: Buffer | None = None,
) -> NDArray[Any]:
    """(agents, times): returns of test episodes. `sample` holds latents to take their scale from.

    With `factors_of`, `encode` is given the true factors, as that buffer codes them. The steps of
    `replayed` stand in each agent's replay from the start.
    Agents go in groups that fit in memory; in groups of one where the environment has no copies.
    """
    given = 0 if replayed is None else int(np.count_nonzero(replayed.steps_left))
    senses, s = (
        Encoded(encode, *scaling(sample)),
        within_memory(judge.settings, sample.shape[1], given),
    )
    if given > s.capacity:
        notice(f"The replay holds only the buffer's last {s.capacity:,} steps.")
    past = None if replayed is None else latest_steps(replayed, senses, s.capacity)
    each = 8 * sample.shape[1] * (s.capacity + 2 * s.hidden)
    size = np.clip(MOST_BYTES_IN_LOCKSTEP // each, 1, MOST_IN_LOCKSTEP if task.portable else 1)
    check_memory(each, f"An agent on {sample.shape[1]:,} latents", "Use fewer latents.")
    counts = _test_episodes(task, judge)
    seeds, curves = judge.seeds(seed), []
    for first in range(0, len(seeds), size):
        own = seeds[first : first + size]
        envs = [task.make() for _ in own]
        if factors_of is not None:
            envs = [ShowFactors(env, factors_of) for env in envs]
        agents = (LockstepDQNs if task.discrete else SoftActorCritics)(envs, senses, s, own, past)
        # Policies are tested once learning is over, so that it needs no second environment.
        tested = zip(_policies(agents, judge.times), counts, strict=True)
        in_line = [policy for policies, count in tested for policy in [*policies] * count]
        returns = episode_returns(envs, senses, in_line, [2**30 + s for s in own])
        by_time = np.split(returns.reshape(-1, len(own)), np.cumsum(counts)[:-1])
        curves.append(np.column_stack([episodes.mean(0) for episodes in by_time]))
    return np.concatenate(curves)
