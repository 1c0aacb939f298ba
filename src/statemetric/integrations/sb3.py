"""Stable-Baselines3 agents' layers as encoders, and our encoders in those agents."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import Tensor

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import (
    Part,
    as_batch,
    chunks,
    columns_of,
    in_words,
    leaves,
    take,
)
from statemetric.encoders.encoder import Encoder, from_description, load_encoder
from statemetric.encoders.layers import Tap, find_layer, layer_output, single_tensor
from statemetric.encoders.networks import MakeNetwork, undisturbed
from statemetric.encoders.pretrained import Pretrained
from statemetric.encoders.recurrent import along_episodes
from statemetric.encoders.stepping import first_tensor, recurrent_layers
from statemetric.errors import InputError
from statemetric.integrations.encoding import Encoding, channel_move, discrete_parts
from statemetric.integrations.mismatches import check_raw, check_scale, replayable_wrappers
from statemetric.integrations.pipeline import Pipeline


class AgentLayer:
    """A layer of a policy, read on observations that first pass the given wrappers."""

    def __init__(
        self, policy: Any, layer: str | None, wrappers: Sequence[Any], agent: Any = None
    ) -> None:
        self.recurrent = hasattr(policy, "lstm_hidden_state_shape")  # sb3-contrib's
        if recurrent_layers(policy) and not self.recurrent:
            raise InputError(
                f"{type(policy).__name__} is recurrent, but not in the way of RecurrentPPO. Give "
                "its recurrent part to layer_encoder, or record its latents and pass them to score."
            )
        if layer is not None:
            find_layer(policy, layer)
        self.module, self._layer, self._wrappers = policy, layer, wrappers
        self._agent = agent

    def _run(self, batch: NDArray[Any]) -> None:
        columns = columns_of(batch)
        tensor = self.module.obs_to_tensor(columns.get("", columns))[0]
        if self._layer is not None and hasattr(self.module, "predict_values"):
            self.module.predict_values(tensor)
        self.module._predict(tensor, deterministic=True)

    def _along(self, buffer: Any, pipeline: Pipeline) -> NDArray[np.float32]:
        policy = self.module
        depth, _, width = policy.lstm_hidden_state_shape

        def step(batch: NDArray[Any], states: Any) -> tuple[Tensor, Any]:
            starts = np.full(len(batch), states is None)
            if states is None:
                zeros = (torch.zeros(depth, len(batch), width, device=policy.device),) * 2
                states = SimpleNamespace(pi=zeros, vf=zeros)
            tensor = policy.obs_to_tensor(pipeline(columns_of(batch), starts))[0]
            going_on = torch.zeros(len(batch), device=policy.device)
            states = policy(tensor, states, going_on, deterministic=True)[-1]
            return single_tensor(first_tensor(tap.value), self._layer), states

        with Tap(policy, self._layer) as tap, undisturbed(policy):
            return along_episodes(buffer, step)

    def pipeline(self, batch: Any) -> Pipeline:
        shapes = {key: c.shape[1:] for key, c in columns_of(take(batch, slice(1))).items()}
        return Pipeline(self._wrappers, shapes, self.module.observation_space)

    def __call__(self, observations: Any) -> NDArray[np.float32]:
        given, starts = observations, None
        if isinstance(observations, Buffer):
            observations, starts = observations.observations, observations.episode_starts
        pipeline = self.pipeline(batch := as_batch(observations))
        if self._agent is not None:
            check_scale(self._agent, batch)
        if self.recurrent:
            return self._along(given, pipeline)
        outputs = []
        for rows in chunks(batch, most_rows=1024):
            inputs = pipeline.along(take(batch, rows), None if starts is None else starts[rows])
            outputs.append(layer_output(self.module, self._layer, partial(self._run, inputs)))
        return torch.cat(outputs).cpu().numpy()


def agent_encoder(model: Any, layer: str | None = None) -> Callable[[Any], NDArray[np.float32]]:
    """Use one layer of a Stable-Baselines3 agent as an encoder, without changing the agent.

    Args:
        model: The agent, with the environment and wrappers that it was trained in.
        layer: A module's name under `model.policy`. By default, the last hidden layer on the way
            to the action.

    Returns:
        A function from a batch of the environment's observations to that layer's activations.
        For an agent under `VecFrameStack`, give it stacks, or a `Buffer` of single frames. For
        `RecurrentPPO`, give it a `Buffer`: the state starts afresh in each episode.
    """
    if not isinstance(model, BaseAlgorithm):
        raise InputError(
            f"Expected a Stable-Baselines3 agent, not a {type(model).__name__}. "
            "For any other torch module, use layer_encoder."
        )
    return AgentLayer(model.policy, layer, replayable_wrappers(model), model)


class VecEncoded(VecEnvWrapper):
    def __init__(self, venv: VecEnv, encoding: Encoding) -> None:
        if isinstance(encoding.source, str | Path | Encoder | Pretrained | AgentLayer):
            check_raw(venv)  # a function of the user's may be made for what `venv` shows
        self._episodes = encoding.episodes(venv.num_envs)
        super().__init__(venv, encoding.space)

    def reset(self) -> Any:
        return self._episodes.reset(self.venv.reset())

    def step_async(self, actions: Any) -> None:
        self._episodes.act(actions)
        super().step_async(actions)

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for i, info in enumerate(infos):
            if "terminal_observation" in info:
                info["terminal_observation"] = self._episodes.last(i, info["terminal_observation"])
        return self._episodes.step(observations, dones), rewards, dones, infos


def _builder(kind: type) -> Any:
    """The nearest caller that is a `kind`.

    An extractor is told nothing of the policy and the agent that build it, and its input does not
    show what they did: bytes of 0 and 1 look like bytes of 0 and 255 after scaling.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if "self" in frame.f_code.co_varnames and isinstance(frame.f_locals.get("self"), kind):
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def _fits(part: Part, space: Any) -> bool:
    if space is None:
        return False
    if part.categories and (own := discrete_parts(space)):
        members = np.transpose(own[0].entries) - [[0], [1]]  # the least and the greatest
        return part.holds(members)
    return space.shape == part.shape or channel_move(part, space.shape) is not None


class EncoderExtractor(BaseFeaturesExtractor):
    """Built from plain data, so that a saved agent loads without the encoder's folder."""

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        description: dict[str, Any],
        weights: dict[str, NDArray[Any]],
        frozen: bool,
        network: MakeNetwork | None = None,
    ) -> None:
        encoder = from_description(description, "The agent's encoder", network)
        encoder.decoder = None
        encoder.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        super().__init__(observation_space, encoder.n_latents)
        self.encoder, self._spaces = encoder.requires_grad_(not frozen), leaves(observation_space)
        for part in encoder.inputs.parts:
            if not _fits(part, self._spaces.get(part.key)):
                raise InputError(
                    f"The encoder reads {in_words([part])}, which does not fit "
                    f"{observation_space}. Train it on a buffer from the agent's environment."
                )
        self._scaled = getattr(_builder(BaseModel), "normalize_images", True)
        agent = _builder(BaseAlgorithm)
        if agent is not None and not agent.num_timesteps:  # a saved one goes on as it was trained
            check_raw(agent.env)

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
        column = 255 * column if self._scaled and is_image_space(space) else column
        move = channel_move(part, space.shape)
        return column.movedim(*move) if move else column

    def forward(self, observations: Any) -> Tensor:
        columns = leaves(observations)
        return self.encoder(
            {p.key: self._as_given(p, columns[p.key]) for p in self.encoder.inputs.parts}
        )


class Weights(dict[str, NDArray[Any]]):
    """An agent's `load` compares its `policy_kwargs`, which a plain dict of arrays cannot do."""

    def __eq__(self, other: object) -> bool:
        same_keys = isinstance(other, dict) and self.keys() == other.keys()
        return same_keys and all(np.array_equal(a, other[k]) for k, a in self.items())  # type: ignore[index]

    def __ne__(self, other: object) -> bool:
        return not self == other


def policy_kwargs(encoder: Any, *, frozen: bool = True) -> dict[str, Any]:
    """Make a copy of an encoder the features extractor of a Stable-Baselines3 agent.

    Args:
        encoder: An `Encoder`, or the path of a saved one.
        frozen: Keep its weights fixed. If false, the agent fine-tunes its copy.

    Returns:
        The `policy_kwargs` for the agent's constructor. A saved agent carries the weights.
    """
    encoder = encoder if isinstance(encoder, Encoder) else load_encoder(encoder)
    if not isinstance(encoder, Encoder):
        raise InputError(
            f"{encoder.source} cannot become part of an agent. Put it around the environment: "
            "encode_observations(env, name)."
        )
    if encoder.memory is not None:
        raise InputError(
            "An encoder with memory cannot be a features extractor, which sees shuffled "
            "observations. Put it around the environment: encode_observations(env, encoder)."
        )
    weights = {k: v for k, v in encoder.weights().items() if not k.startswith("decoder.")}
    arguments: dict[str, Any] = {
        "description": encoder.description(),
        "weights": Weights(weights),
        "frozen": frozen,
    }
    if encoder.make_network is not None:  # the agent's own file pickles it, as it does its policy
        arguments["network"] = encoder.make_network
    # Saved agents name this class and `Weights` by their paths, so they must never move.
    return {"features_extractor_class": EncoderExtractor, "features_extractor_kwargs": arguments}
