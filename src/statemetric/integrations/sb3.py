"""Stable-Baselines3 agents' layers as encoders, and our encoders as their features extractors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, as_batch, chunks, columns_of, leaves, take
from statemetric.encoders.encoder import Encoder, from_description, load_encoder
from statemetric.encoders.layers import find_layer, layer_output
from statemetric.envs.finite import model_of
from statemetric.errors import InputError, check_count
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.metrics.solve import bisimulation_metric
from statemetric.scores.agreement import MEASURES
from statemetric.scores.scoring import REFERENCES, score

WATCHED_ROWS = 500


def agent_encoder(model: Any, layer: str | None = None) -> Callable[[Any], NDArray[np.float32]]:
    """An encoder that reads a layer under `model.policy`: by default the one its action comes from.

    It takes observations as the environment gives them, and leaves the agent as it was.
    """
    policy = model.policy
    if any(isinstance(part, torch.nn.RNNBase) for part in policy.modules()):
        raise InputError(
            f"{type(policy).__name__} is recurrent, so its layers depend on more than one "
            "observation. Record its latents along episodes, and pass them to score."
        )
    if layer is not None:
        find_layer(policy, layer)

    def run(observations: Any) -> None:
        if (normaliser := model.get_vec_normalize_env()) is not None:
            observations = normaliser.normalize_obs(observations)
        tensor = policy.obs_to_tensor(observations)[0]
        if layer is not None and hasattr(policy, "predict_values"):
            policy.predict_values(tensor)
        policy._predict(tensor, deterministic=True)

    def encode(observations: Any) -> NDArray[np.float32]:
        batch = as_batch(observations)
        parts = (columns_of(take(batch, rows)) for rows in chunks(batch, most_rows=1024))
        outputs = [layer_output(policy, layer, lambda c=c: run(c.get("", c))) for c in parts]  # type: ignore[misc]
        return torch.cat(outputs).cpu().numpy()

    return encode


class ScoreCallback(BaseCallback):
    """Every `every` steps, score a layer and log the result under `statemetric/`.

    It scores every state of the environment's finite model (or of `mdp` or `metric`), or else the
    rows of `buffer`. With neither, it records the first observations that the agent meets.
    `history` lists (step, scores).
    """

    def __init__(
        self,
        layer: str | None = None,
        every: int = 1000,
        *,
        mdp: MDP | None = None,
        metric: Metric | None = None,
        buffer: Buffer | None = None,
    ) -> None:
        super().__init__()
        check_count("every", every)
        self.history: list[tuple[int, dict[str, Any]]] = []
        self._layer, self._every, self._buffer = layer, every, buffer
        self._mdp, self._metric = mdp or (metric.mdp if metric else None), metric
        self._seen: list[tuple[Any, bool]] = []

    def _init_callback(self) -> None:
        self._encode = agent_encoder(self.model, self._layer)
        self._due = self.model.num_timesteps + self._every
        if self._mdp is None and hasattr(self.training_env.unwrapped, "envs"):
            self._mdp = model_of(self.training_env.unwrapped.envs[0])
        self._table = None if self._mdp is None else self._mdp.observations
        if self._mdp is not None:
            self._metric = self._metric or bisimulation_metric(self._mdp)
            if self.training_env.observation_space == spaces.Discrete(self._mdp.n_states):
                self._table = np.arange(self._mdp.n_states) if self._table is None else self._table

    def _record(self) -> None:
        """The first environment's stream, which costs the agent no steps and no random numbers."""
        normaliser = self.model.get_vec_normalize_env()
        batch = self.locals["new_obs"] if normaliser is None else normaliser.get_original_obs()
        observation = {key: np.array(value[0]) for key, value in leaves(batch).items()}
        self._seen.append((observation.get("", observation), bool(self.locals["dones"][0])))
        enough = len(self._seen) == WATCHED_ROWS or self.num_timesteps >= self._due
        if enough and len(self._seen) > 2:
            observations, starts = zip(*self._seen, strict=True)
            self._buffer = Buffer(as_batch(list(observations)), np.array(starts))

    def _on_step(self) -> bool:
        if self._buffer is None and self._table is None:
            self._record()
        if self.num_timesteps < self._due or (self._buffer is None and self._table is None):
            return True
        self._due = self.num_timesteps + self._every
        buffer = self._buffer
        if buffer is None:
            factors = self._mdp.factors if self._mdp else None
            scores = score(
                self._encode(self._table), metric=self._metric, factors=factors, dci=False
            )
        else:
            metric = None if buffer.states is None else self._metric
            scores = score(
                self._encode(buffer.observations), metric=metric, buffer=buffer, dci=False
            )
        self.history.append((self.num_timesteps, scores))
        values = {f"{r}_{m}": scores[r][m] for r in REFERENCES if r in scores for m in MEASURES}
        values |= {"mig": scores.get("mig"), "collapsed": float(scores["collapsed"])}
        for name, value in values.items():
            if value is not None:
                self.logger.record(f"statemetric/{name}", value)
        self.logger.dump(self.num_timesteps)
        return True


class EncoderExtractor(BaseFeaturesExtractor):
    """Built from plain data, so that a saved agent loads without the encoder's folder."""

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        description: dict[str, Any],
        weights: dict[str, NDArray[Any]],
        frozen: bool,
    ) -> None:
        encoder = from_description(description, "The agent's encoder")
        encoder.decoder = None
        encoder.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        super().__init__(observation_space, encoder.n_latents)
        self.encoder, self._spaces = encoder.requires_grad_(not frozen), leaves(observation_space)
        for part in encoder.inputs.parts:
            space = self._spaces.get(part.key)
            if space is None or sorted(space.shape) != sorted(part.shape):
                raise InputError(
                    f"The encoder reads {part}, which does not fit {observation_space}."
                )

    def apply(self, fn: Callable[[torch.nn.Module], None]) -> "EncoderExtractor":
        """PPO and A2C re-initialise their extractor through this method; spare the encoder."""
        name = getattr(getattr(fn, "func", fn), "__name__", "")
        return self if name == "init_weights" else super().apply(fn)

    def _as_given(self, part: Part, column: Tensor) -> Tensor:
        """Undo what the policy did to the observation, since the encoder does its own scaling."""
        space = self._spaces[part.key]
        if isinstance(space, spaces.Discrete):
            return column.reshape(len(column), -1).argmax(1)
        if isinstance(space, spaces.MultiDiscrete):
            return torch.stack([c.argmax(1) for c in column.split(space.nvec.tolist(), 1)], 1)
        column = 255 * column if is_image_space(space) else column
        if space.shape == part.shape:
            return column
        return (
            column.movedim(1, -1) if space.shape[1:] == part.shape[:-1] else column.movedim(-1, 1)
        )

    def forward(self, observations: Any) -> Tensor:
        columns = leaves(observations)
        return self.encoder(
            {p.key: self._as_given(p, columns[p.key]) for p in self.encoder.inputs.parts}
        )


def policy_kwargs(encoder: Any, *, frozen: bool = True) -> dict[str, Any]:
    """`policy_kwargs` for an agent that sees through a copy of `encoder` (or of a saved one)."""
    encoder = encoder if isinstance(encoder, Encoder) else load_encoder(encoder)
    state = encoder.state_dict()
    weights = {k: v.cpu().numpy().copy() for k, v in state.items() if not k.startswith("decoder.")}
    arguments = {"description": encoder.description(), "weights": weights, "frozen": frozen}
    # Saved agents name this class by its path, so it must never move.
    return {"features_extractor_class": EncoderExtractor, "features_extractor_kwargs": arguments}
