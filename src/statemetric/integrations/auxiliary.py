"""Any method as an auxiliary loss on a network that an agent is training."""

from collections import deque
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import nn

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import (
    as_column,
    columns_of,
    describe,
    from_columns,
    leaves,
)
from statemetric.buffers.steps import MOST_JOINT_ACTIONS, Steps
from statemetric.buffers.transitions import from_transitions
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import Columns, to_tensors
from statemetric.encoders.live import LiveLayer, WithVariances
from statemetric.encoders.networks import CUSTOM, undisturbed
from statemetric.envs.groups import autoreset_mode
from statemetric.envs.spaces import categories_of, is_discrete, member_index, n_members
from statemetric.errors import InputError, check_count
from statemetric.integrations.encoding import discrete_parts
from statemetric.learn.batches import Batches
from statemetric.learn.fitting import new_trainer, steps_for, usual_sample
from statemetric.learn.method import METRIC_NEEDS, Method, changed, completed, with_defaults
from statemetric.learn.trainer import Trainer
from statemetric.limits import check_memory
from statemetric.methods import registry
from statemetric.methods.dqn import DQN
from statemetric.methods.salient import Salient

# The agent goes on learning, its weights are not ours to shrink, and it has values of its own.
DEFAULTS = {"rate": 3e-4, "batch": 64, "anneal": False, "weight_decay": 0.0, "value_weight": 0.0}
WARMUP_STEPS = 256
GROWTH = 1.25  # what is sampled from is brought up to date when it has grown by this factor


def live_method(method: str | Method, settings: dict[str, Any]) -> Method:
    made = registry.method(method, **settings)
    if {*METRIC_NEEDS, "factors"} & {*made.needs} or made.steps == 0:
        raise InputError(
            f"{made.name} cannot run inside an agent: it needs a metric or true factors, or has "
            "no loss. Use another, such as beta-tvae, mico or self-predictive."
        )
    if made.memory:
        raise InputError(
            "The agent's layer is the encoder, so it gets no memory from us. Omit memory."
        )
    if isinstance(made, Salient):
        raise InputError(
            f"{made.name} builds a network of its own, so it cannot train an agent's layer. "
            "Use controllable, which has the same losses."
        )
    if given := changed(made).keys() & {"latents", "network"}:
        raise InputError(f"The agent's layer is the encoder. Omit {' and '.join(sorted(given))}.")
    own = {"value_weight": 1.0} if isinstance(made, DQN) else {"spacing": "none"}
    made = with_defaults(made, DEFAULTS | own)
    if completed(made).architecture().bottleneck:
        raise InputError(f"The second stage of {made.name} is no part of your agent. Omit spacing.")
    return made


class Auxiliary:
    """Trains a layer of an agent's network by a method, with an optimiser of its own.

    Args:
        method: A name or a `Method`. It must need no metric and no true factors.
        network: The agent's torch module. It is given unscaled observations, as floats.
        env: The agent's environment, single or vector, for its spaces.
        layer: The layer's name; "" is the network's output. The default is the last hidden layer.
        every: Environment steps per update. With None, call `update` yourself.
        capacity: The number of recent transitions that batches are sampled from.
        seed: Seeds the method's heads and batches.
        **settings: The method's. Left open, `rate` is 0.0003 and `batch` 64, with no annealing,
            no weight decay and, except in "dqn", no Q-learning.
    """

    def __init__(
        self,
        method: str | Method,
        network: nn.Module,
        env: Any,
        layer: str | None = None,
        *,
        every: int | None = 4,
        capacity: int = 10_000,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        check_count("every", 1 if every is None else every)
        check_count("capacity", capacity, WARMUP_STEPS)
        check_count("seed", seed, 0)
        self._method = live_method(method, settings)
        if not hasattr(env, "action_space"):
            raise InputError(f"env must be the agent's environment, not {env!r:.60}.")
        self._actions = getattr(env, "single_action_space", env.action_space)
        self._layer = LiveLayer(network, layer, gym.spaces.flatdim(self._actions))
        self._discrete = {part.key: part for part in discrete_parts(self._actions)}
        count = n_members(self._actions) if is_discrete(self._actions) else 0
        joint = isinstance(self._actions, gym.spaces.Discrete) or count <= MOST_JOINT_ACTIONS
        self._n_actions = count if joint else 0
        observations = getattr(env, "single_observation_space", env.observation_space)
        self._categories = categories_of(observations)
        self._batched, n_envs = not isinstance(env, gym.Env), getattr(env, "num_envs", 1)
        mode = autoreset_mode(env) if isinstance(env, VectorEnv) else None
        self._resets_in_a_step = mode is AutoresetMode.NEXT_STEP
        self._resetting = np.zeros(n_envs, bool)
        self._replay = [deque[Any](maxlen=max(capacity // n_envs, 8)) for _ in range(n_envs)]
        self._every, self._capacity, self._seed = every, capacity, int(seed)
        self._seen = self._sampled_at = self._updated_at = 0
        self._trainer: Trainer | None = None

    @property
    def curve(self) -> list[dict[str, float]]:
        """The loss's terms at regular intervals, each with its "step"."""
        return [] if self._trainer is None else self._trainer.curve

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any = False,
    ) -> None:
        """Record one transition of each environment, and update if that is due.

        Args:
            observation: As the network takes it.
            action: The action taken.
            reward: Its reward.
            next_observation: At an episode's end the last observation, not that after the reset.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether it was cut off.
        """
        obs, actions, next_obs = map(self._rows, (observation, action, next_observation))
        n_envs = len(self._replay)
        outcomes = [as_column("an outcome", v).ravel() for v in (reward, terminated, truncated)]
        single = all(v.size in (1, n_envs) and v.dtype.kind in "biuf" for v in outcomes)
        if not single or obs.shape != next_obs.shape or not len(obs) == len(actions) == n_envs:
            raise InputError(
                f"observe takes one step of each of the {n_envs} environments, in this order: "
                "observation, action, reward, next observation, terminated, truncated."
            )
        if not self._seen:
            needed = 4 * self._capacity * obs[:1].nbytes
            check_memory(needed, f"Keeping {self._capacity:,} steps", "Lower capacity.")
        reward, terminated, truncated = (np.broadcast_to(v, n_envs) for v in outcomes)
        actions, done = self._coded(columns_of(actions)), np.logical_or(terminated, truncated)
        for i in np.flatnonzero(~self._resetting):
            step = obs[i], actions[i], reward[i], next_obs[i], terminated[i], done[i]
            self._replay[i].append(step)
            self._seen += 1
        self._resetting = done & self._resets_in_a_step
        if self._every is not None:
            self.catch_up(self._every)

    def _rows(self, value: Any) -> Any:
        """A copy, since an environment may hand out the same array again."""
        parts = {key: as_column("a step", part).copy() for key, part in leaves(value).items()}
        return from_columns(parts if self._batched else {k: v[None] for k, v in parts.items()})

    def _coded(self, actions: dict[str, Any]) -> Any:
        """As `Steps` holds them, but by the space: the steps so far may not show every action."""
        space, parts, n = self._actions, self._discrete, len(self._replay)
        if not all(key in actions and part.holds(actions[key]) for key, part in parts.items()):
            raise InputError(f"observe got the action {actions.get('', actions)}, not in {space}.")
        if self._n_actions:
            return [member_index(space, {k: a[i] for k, a in actions.items()}) for i in range(n)]
        return np.hstack(
            [parts[k].one_hot(a) if k in parts else a.reshape(n, -1) for k, a in actions.items()]
        )

    def catch_up(self, every: int) -> dict[str, float]:
        """One update for every so many steps that were observed since the last."""
        count, rest = divmod(self._seen - max(self._updated_at, WARMUP_STEPS), every)
        if count < 1:
            return {}
        self._updated_at = self._seen - rest
        return self.update(count)

    def update(self, count: int = 1) -> dict[str, float]:
        """Make gradient updates, once 256 transitions have been observed.

        Args:
            count: The number of updates.

        Returns:
            The last update's loss terms by name; empty if none was made.
        """
        check_count("count", count)
        if self._seen < WARMUP_STEPS:
            return {}
        if self._seen > min(GROWTH * self._sampled_at, self._sampled_at + self._capacity / 4):
            self._refresh()
        assert self._trainer is not None
        for _ in range(count):
            terms = self._trainer.update(self._batches[self._trainer.step])
        return {name: term.item() for name, term in terms.items()}

    def _buffer(self) -> Buffer:
        steps = (step for kept in self._replay for step in kept)
        obs, actions, rewards, next_obs, terminated, ends = map(np.array, zip(*steps, strict=True))
        ends = ends.astype(bool)
        ends[np.cumsum([len(kept) for kept in self._replay]) - 1] = True
        columns = {"actions": actions, "rewards": rewards, "terminations": terminated}
        buffer = from_transitions(obs, next_obs, columns, ends, self._categories)
        return replace(buffer, action_categories={"": self._n_actions} if self._n_actions else {})

    def _steps(self, buffer: Buffer) -> Steps | None:
        steps = steps_for(buffer, self._method)
        if steps is None or not self._n_actions or "actions" not in self._method.needs:
            return steps
        return steps._replace(actions=np.asarray(buffer.actions), n_actions=self._n_actions)

    def _refresh(self) -> None:
        buffer, self._sampled_at = self._buffer(), self._seen
        self._trainer = self._trainer or self._new_trainer(buffer)
        inputs, steps = self._trainer.objective.encoder.inputs, self._steps(buffer)
        self._batches = Batches(buffer, self._method, inputs, steps, None, self._seed, _as_given)

    def _new_trainer(self, buffer: Buffer) -> Trainer:
        device, layer = next(self._layer.parameters()).device, self._layer
        try:
            with undisturbed(layer):
                width = layer(_as_given(to_tensors(buffer.observations[:2], device))).shape[1]
        except RuntimeError as error:
            raise InputError(
                f"The network cannot be run on these observations ({error}). Show them to observe "
                "as its forward takes them."
            ) from error
        self._method = method = replace(self._method.resolved(buffer), latents=width)
        generator = torch.Generator().manual_seed(self._seed % 2**63)
        encoder = Encoder(
            describe(buffer.observations, buffer.categories, method.layout),
            replace(method.architecture(), network=CUSTOM),
            generator,
            make_network=lambda *_: WithVariances(layer, width) if method.variational else layer,
        )
        encoder.inputs.standardise(to_tensors(usual_sample(buffer, encoder.inputs)))
        return new_trainer(method, encoder.to(device), self._steps(buffer), generator)


def _as_given(columns: Columns) -> Any:
    """Unscaled, in single precision; categories stay whole numbers, as an embedding wants them."""
    parts = {
        key: c if c.ndim == 1 and c.dtype == torch.int64 else c.float()
        for key, c in columns.items()
    }
    return parts.get("", parts)
