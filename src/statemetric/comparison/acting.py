"""The DQNs that learn their hidden layer by acting, as in Albers et al. 2021."""

from typing import Any

import numpy as np
import torch

from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.lockstep import LockstepDQNs
from statemetric.agents.plain import PlainDQN
from statemetric.agents.senses import Encoded
from statemetric.agents.settings import BisimulationLoss, DQNSettings, Weights
from statemetric.buffers.observations import describe
from statemetric.comparison.candidates import Representation, Skipped, Trained
from statemetric.comparison.judge import Judge, within_memory
from statemetric.comparison.study import Study
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.networks import Architecture
from statemetric.encoders.quick import quick_encode
from statemetric.envs.finite import current_state
from statemetric.errors import notice
from statemetric.learn.losses import LARGEST_DISTANCE
from statemetric.learn.method import changed
from statemetric.methods.dqn import DQN
from statemetric.methods.training import train_encoder

# A method's options, by the names that an agent has for them.
AGENT_OPTIONS = {"latents": "hidden", "rate": "rate", "gamma": "gamma", "batch": "batch"}
INPUT_OPTIONS = ("layout", "largest_side", "standardise")


class Acting(Trained):
    """It has the judge's settings and steps, but for the options that the user set."""

    def __init__(self, method: DQN) -> None:
        super().__init__(method)
        self.summary += " It learned by acting, and fresh agents then train on that layer."

    def obstacle(self, study: Study, own_agent: bool) -> str | None:
        if study.task is None or not study.task.discrete:
            return "DQN needs discrete actions."
        return super().obstacle(study, own_agent)

    def identity(self, study: Study) -> Any:
        return super().identity(study), changed(self.method)

    def make(
        self, study: Study, judge: Judge | None, seed: int, device: str
    ) -> Representation | Skipped:
        assert judge is not None
        own, buffer = changed(self.method), study.training
        if idle := own.keys() - {*AGENT_OPTIONS, *INPUT_OPTIONS, "steps", "acting", "power"}:
            notice(f"An acting DQN has no use for {', '.join(sorted(idle))}. Set acting=false.")
        s = judge.settings._replace(**{v: own[k] for k, v in AGENT_OPTIONS.items() if k in own})
        if "steps" in own:  # a method's steps are updates
            s = s._replace(steps=s.warmup + max(own["steps"], 1) * s.update_every)
        is_image = any(part.layout for part in describe(buffer.observations, buffer.categories))
        reading: dict[str, Any] = {"standardise": study.table is None and not is_image}
        raw = train_encoder(
            buffer, "raw", **reading | {k: own[k] for k in INPUT_OPTIONS if k in own}
        )
        weights = self._learned(study, raw, s, seed)
        info = {
            "method": self.method.name,
            "seed": seed,
            "settings": s._asdict() | {"acting": True},
        }
        layer = Architecture(
            "layer", s.hidden, largest_side=raw.inputs.largest_side, variational=False
        )
        encoder = Encoder(raw.inputs.parts, layer, torch.Generator(), info)
        encoder.inputs.load_state_dict(raw.inputs.state_dict())
        encoder.trunks["observation"].get_submodule("linear").load_state_dict(
            {"weight": torch.tensor(weights.first.T), "bias": torch.tensor(weights.first_bias)}
        )
        return Representation.of(encoder, f"acting, {s.steps:,} steps", self.method)

    def _learned(self, study: Study, raw: Encoder, s: DQNSettings, seed: int) -> Weights:
        task, table, loss = study.task, study.table, None
        assert task is not None
        if study.metric is not None and "exact metric" in self.method.needs:
            distances = study.metric.distances / (study.metric.distances.max() or 1.0)
            loss = BisimulationLoss(
                LARGEST_DISTANCE * distances ** getattr(self.method, "power", 1)
            )
        if task.mdp is not None and table is not None:
            inputs = raw.encode(table.observations)
            (compiled := CompiledDQN(task.mdp, inputs, task.episode_steps, s, seed, loss)).advance(
                s.steps
            )
            return compiled.weights
        env, senses, s = task.make(), Encoded(quick_encode(raw)), within_memory(s, raw.n_latents)
        if loss is None:
            (team := LockstepDQNs([env], senses, s, [seed])).advance(s.steps)
            return team.weights()[0]

        def state_of(observation: Any, info: dict[str, Any]) -> int:
            return current_state(env, observation, info) or 0

        plain = PlainDQN(env, lambda seen: senses([seen])[0], s, seed, loss, state_of)
        plain.advance(s.steps)
        return Weights(*map(np.array, plain.weights))
