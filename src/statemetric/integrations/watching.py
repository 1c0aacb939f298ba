"""Scoring a layer of a Stable-Baselines3 agent while it learns."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import labelled
from statemetric.buffers.observations import categories_of, leaves, stack
from statemetric.envs.finite import current_state, env_name, model_of, state_in
from statemetric.envs.groups import Seen
from statemetric.errors import InputError, check_count, notice
from statemetric.integrations.pipeline import STAGES, agent_wrappers, notice_unseen_changes
from statemetric.integrations.sb3 import AgentLayer
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.metrics.solve import bisimulation_metric
from statemetric.scores.agreement import MEASURES
from statemetric.scores.matching import check_same_model, differs
from statemetric.scores.scoring import REFERENCES, score

WATCHED_ROWS = 500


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
        if mdp is not None and metric is not None:
            check_same_model(mdp, metric)
        self.history: list[tuple[int, dict[str, Any]]] = []
        self._layer, self._every, self._buffer = layer, every, buffer
        self._given, self._metric = mdp or (metric.mdp if metric else None), metric
        self._recording = buffer is None
        self._seen: list[tuple[Seen, bool]] = []

    def _init_callback(self) -> None:
        self._due = self.model.num_timesteps + self._every
        self._member = getattr(self.training_env.unwrapped, "envs", [None])[0]
        wrappers = agent_wrappers(self.model)
        foreign = not all(isinstance(wrapper, STAGES) for wrapper in wrappers)
        self._encode = AgentLayer(self.model.policy, self._layer, wrappers)
        self._mdp = self._find_model()
        self._table = None if foreign or not self._recording else self._every_state()
        # A normaliser drifts, so rows are recorded before it and normalised when they are scored.
        normalisers = [w for w in wrappers if isinstance(w, VecNormalize) and not foreign]
        self._normaliser = normalisers[-1] if normalisers else None
        if self._recording and self._table is None:
            later = wrappers[wrappers.index(self._normaliser) :] if normalisers else []
            self._encode = AgentLayer(self.model.policy, self._layer, later)
        elif self._buffer is not None:
            notice_unseen_changes(self.model)
            self._encode(self._buffer.subset(slice(2)))  # fail now, and not after `every` steps

    def _find_model(self) -> MDP | None:
        try:
            own = None if self._member is None else model_of(self._member)
            mdp = self._given or own
            self._metric = self._metric or (bisimulation_metric(mdp) if mdp else None)
        except InputError as error:
            notice(f"{error} The agent is scored without it.")
            return self._given if self._metric else None
        if own is None or mdp is None:
            return mdp
        if difference := differs(mdp, own):
            problem = f"The model given is not that of {env_name(self._member)}: {difference}."
            if mdp.n_states != own.n_states:
                raise InputError(f"{problem} Leave it out, and the environment's own is used.")
            notice(problem)
            return mdp
        # The bare environment's pictures are not what the agent sees through its wrappers.
        bare = model_of(self._member.unwrapped)
        usual = bare is not None and np.array_equal(mdp.observations, bare.observations)  # type: ignore[arg-type]
        return own if usual or mdp.observations is None else mdp

    def _every_state(self) -> NDArray[Any] | None:
        """What each state looks like, if one observation of it is all that the agent reads."""
        if self._mdp is None:
            return None
        table, n = self._mdp.observations, self._mdp.n_states
        told = self._mdp is self._given and self._mdp.emissions is None
        if table is None and told and self.training_env.observation_space == spaces.Discrete(n):
            table = np.arange(n)
        try:
            return None if table is None or self._encode.pipeline(table).stacks else table
        except InputError:  # wrappers changed what the agent sees
            return None

    def _record(self) -> None:
        """The first environment's stream, which costs the agent no steps and no random numbers."""
        source, start = self._normaliser, bool(self.locals["dones"][0])
        batch = self.locals["new_obs"] if source is None else source.get_original_obs()
        columns = {key: np.array(value[0]) for key, value in leaves(batch).items()}
        observation = columns.get("", columns)
        info = (self.training_env.unwrapped.reset_infos if start else self.locals["infos"])[0]
        if self._member is None:
            state = state_in(info, None, self.training_env.observation_space)
        else:
            state = current_state(self._member, None, info)
        self._seen.append((Seen(observation, copy.deepcopy(info.get("factors")), state), start))
        enough = len(self._seen) == WATCHED_ROWS or self.num_timesteps >= self._due
        if enough and len(self._seen) > 2:
            rows, starts = zip(*self._seen, strict=True)
            observations = stack([row.observation for row in rows])
            categories = categories_of(self.training_env.observation_space)
            buffer = Buffer(observations, np.array(starts), categories=categories)
            self._buffer = labelled(buffer, env_name(self.training_env), [row[1:] for row in rows])
            if self._given is not None and self._buffer.states is None:
                notice('The model is not used: it needs info["state"] to say where the agent is.')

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
            scores = score(self._encode(buffer), metric=metric, buffer=buffer, dci=False)
        self.history.append((self.num_timesteps, scores))
        values = {f"{r}_{m}": scores[r][m] for r in REFERENCES if r in scores for m in MEASURES}
        values |= {"mig": scores.get("mig"), "collapsed": float(scores["collapsed"])}
        for name, value in values.items():
            if value is not None:
                self.logger.record(f"statemetric/{name}", value)
        self.logger.dump(self.num_timesteps)
        return True
