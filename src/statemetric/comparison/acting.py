"""The DQNs that learn their hidden layer by acting, as in Albers et al. 2021."""

from typing import Any

import numpy as np
import torch

from statemetric.agents.batched import RunBatch
from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.dqn import LockstepDQNs
from statemetric.agents.observations import ObservationTransform
from statemetric.agents.plain import PlainDQN
from statemetric.agents.replay import replay_capacity
from statemetric.agents.settings import BisimulationLoss, DQNSettings, Weights
from statemetric.buffers.observations import describe
from statemetric.comparison.plan import Plan
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.networks import Architecture
from statemetric.encoders.quick import quick_encode
from statemetric.envs.finite import current_state
from statemetric.learn.losses import LARGEST_DISTANCE
from statemetric.learn.method import Method, changed
from statemetric.methods.training import train_encoder

# A method's settings, by the names that an agent has for them.
AGENT_SETTINGS = {"latents": "hidden", "rate": "rate", "gamma": "gamma", "batch": "batch"}
INPUT_SETTINGS = ("layout", "largest_side", "standardise")
SETTINGS = {*AGENT_SETTINGS, *INPUT_SETTINGS, "steps", "power"}  # all that have an effect


def trained_by_acting(plan: Plan, method: Method, seed: int) -> Encoder:
    """One-step Q-learning, with the evaluation agent's settings but for those that the user set."""
    assert plan.dqn is not None
    own, buffer = changed(method), plan.training
    s = plan.dqn._replace(n_step=1, **{v: own[k] for k, v in AGENT_SETTINGS.items() if k in own})
    if "steps" in own:  # a method's steps are updates
        s = s._replace(steps=s.warmup + max(own["steps"], 1) * s.update_every)
    is_image = any(part.layout for part in describe(buffer.observations, buffer.categories))
    inputs: dict[str, Any] = {"standardise": plan.table is None and not is_image}
    raw = train_encoder(buffer, "raw", **inputs | {k: own[k] for k in INPUT_SETTINGS if k in own})
    weights = _learned(plan, method, raw, s, seed)
    info = {"method": method.name, "seed": seed, "settings": s._asdict() | {"acting": True}}
    layer = Architecture("layer", s.hidden, largest_side=raw.inputs.largest_side, variational=False)
    encoder = Encoder(raw.inputs.parts, layer, torch.Generator(), info)
    encoder.inputs.load_state_dict(raw.inputs.state_dict())
    encoder.trunks["observation"].get_submodule("linear").load_state_dict(
        {"weight": torch.tensor(weights.first.T), "bias": torch.tensor(weights.first_bias)}
    )
    return encoder


def _learned(plan: Plan, method: Method, raw: Encoder, s: DQNSettings, seed: int) -> Weights:
    task, loss = plan.task, None
    assert task is not None
    if plan.metric is not None and "exact metric" in method.needs:
        distances = plan.metric.distances / (plan.metric.distances.max() or 1.0)
        power = getattr(method, "power", 1)
        loss = BisimulationLoss(LARGEST_DISTANCE * distances**power)
    if (mdp := task.table) is not None:
        dqn = CompiledDQN(mdp, raw.encode(mdp.observations), task.episode_steps, s, seed, loss)
        dqn.advance(s.steps)
        return dqn.weights
    env, transform = task.make(), ObservationTransform(quick_encode(raw))
    if loss is None:
        capacity = replay_capacity(s.capacity, raw.n_latents)
        (dqns := LockstepDQNs(RunBatch([env], [seed], transform, capacity), s)).advance(s.steps)
        return dqns.weights()[0]

    def state_of(observation: Any, info: dict[str, Any]) -> int:
        return current_state(env, observation, info) or 0

    plain = PlainDQN(env, lambda obs: transform([obs])[0], s, seed, loss, state_of)
    plain.advance(s.steps)
    return Weights(*map(np.array, plain.weights))
