"""Scoring a layer of a Stable-Baselines3 agent while it learns."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import HumanRendering, RecordVideo
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HumanOutputFormat
from stable_baselines3.common.monitor import Monitor

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from, labelled
from statemetric.buffers.observations import categories_of, leaves, stack
from statemetric.encoders.networks import seeded
from statemetric.encoders.recurrent import untrained_twin
from statemetric.envs.finite import current_state, env_name, mdp_of, state_in, wrappers_of
from statemetric.errors import InputError, check_count, notice
from statemetric.integrations.mismatches import replayable_wrappers
from statemetric.integrations.pipeline import STAGES, vector_wrappers
from statemetric.integrations.sb3 import AgentLayer
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.metrics.solve import bisimulation_metric
from statemetric.scores.agreement import MEASURES
from statemetric.scores.controls import against_untrained
from statemetric.scores.matching import check_same_model, differs
from statemetric.scores.probes import by_name
from statemetric.scores.scoring import REFERENCES, score

EVAL_STEPS = 500


def _random_steps(env: Any) -> Buffer:
    """Seeded, in a copy of the environment that writes to none of its files."""
    if env is None:
        raise InputError("it is in another process, or under a vector wrapper of its own")
    layers, drawing = wrappers_of(env), RecordVideo | HumanRendering
    if env.render_mode == "human" or any(isinstance(w, drawing) for w in layers):
        raise InputError("it draws to a screen or a video")
    no_logs = {id(w.results_writer): None for w in layers if isinstance(w, Monitor)}
    try:
        with seeded(0):  # it may draw from the global generators, as the agent does
            return collect_from(copy.deepcopy(env, no_logs), EVAL_STEPS, 0)
    except Exception as error:  # objects refuse to be copied with any kind of error
        raise InputError(f"a copy of it does not run: {error!s:.80}") from error


def _logged(scores: dict[str, Any]) -> dict[str, float]:
    values = {f"{r}_{m}": scores[r][m] for r in REFERENCES if r in scores for m in MEASURES}
    values |= {"mig": scores.get("mig"), "collapsed": float(scores["collapsed"])}
    values |= {key: value for key, value in scores["health"].items() if key != "units"}
    values |= {f"probe_{name}": own["linear"] for name, own in by_name(scores["probes"]).items()}
    return {name: value for name, value in values.items() if value is not None}


def _score_callbacks(callback: Any) -> Iterator["ScoreCallback"]:
    if isinstance(callback, ScoreCallback):
        yield callback
    for inner in getattr(callback, "callbacks", None) or [getattr(callback, "callback", None)]:
        if inner is not None:
            yield from _score_callbacks(inner)


class ScoreCallback(BaseCallback):
    """Score a layer of an agent while it learns, and log the scores under `statemetric/`.

    The layer is scored on `buffer`, or else on every state of the tabular MDP, or else on seeded
    random steps in a copy of the environment. Several layers or callbacks log under
    `statemetric/LAYER/`. Of `RecurrentPPO`, an untrained copy is scored too, under `untrained/`.

    Args:
        layer: A module's name under the agent's policy, or a list of names. By default, the last
            hidden layer on the way to the action.
        every: The number of environment steps between scores.
        mdp: The environment's tabular MDP, where it cannot be read from the environment.
        metric: The bisimulation metric to score against. By default it is solved from the MDP.
        buffer: The observations to score on.

    Attributes:
        history: Pairs of a step and its scores, which are by layer if `layer` is a list.
        untrained: For a recurrent agent, the scores of an untrained copy, in the same form.
    """

    def __init__(
        self,
        layer: str | Sequence[str] | None = None,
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
        if (mdp or metric) and buffer is not None and buffer.states is None:
            raise InputError("The buffer has no states, which mdp and metric need. Omit them.")
        if isinstance(layer, int):
            raise InputError(f"layer is a name, not {layer}. Did you mean every={layer}?")
        self.history: list[tuple[int, dict[str, Any]]] = []
        self._several = several = not (layer is None or isinstance(layer, str))
        self._layers: list[Any] = list(dict.fromkeys(layer or ())) if several else [layer]
        if not self._layers:
            raise InputError("The list of layers is empty. Name one, or leave it out.")
        self._every, self._buffer = every, buffer
        self._rows: Any = buffer  # or each state's observation; None while they are being recorded
        self._given, self._metric = mdp or (metric.mdp if metric else None), metric
        self.untrained: dict[str, Any] | None = None
        self._controls: list[dict[str, Any]] = []  # by layer
        self._recorded: list[Any] = []  # each step's observation, episode start and labels

    def _init_callback(self) -> None:
        self._due = self.model.num_timesteps + self._every
        self._env = getattr(self.training_env.unwrapped, "envs", [None])[0]
        wrappers = vector_wrappers(self.training_env)
        self._read_through(wrappers)
        self._mdp = self._find_mdp()
        foreign = not all(isinstance(wrapper, STAGES) for wrapper in wrappers)
        if self._buffer is not None:
            self._read_through(replayable_wrappers(self.model))
        elif not self._recorded:
            self._choose_rows(foreign)
        # A normaliser drifts, so rows are recorded before it and normalised when they are scored.
        self._normaliser = None if foreign else self.model.get_vec_normalize_env()
        if self._rows is None or self._recorded:
            start = wrappers.index(self._normaliser) if self._normaliser else len(wrappers)
            self._read_through(wrappers[start:])
        elif isinstance(self._rows, Buffer):
            for encode in self._encoders:  # fail now, and not after `every` steps
                encode(self._rows.subset(slice(2)))

    def _read_through(self, wrappers: Sequence[Any]) -> None:
        self._encoders = [AgentLayer(self.model.policy, name, wrappers) for name in self._layers]

    def _choose_rows(self, foreign: bool) -> None:
        self._rows = None if foreign else self._every_state()
        try:
            if self._rows is None:
                self._keep(_random_steps(None if foreign else self._env))
        except InputError as error:
            notice(
                f"The environment cannot be copied ({error}), so the agent is scored on the first "
                "observations that it meets. To compare seeds, give buffer=."
            )

    def _keep(self, buffer: Buffer) -> None:
        self._rows = buffer
        if self._given is not None and buffer.states is None:
            notice('The MDP is not used, since the environment gives no info["state"].')

    def _on_training_start(self) -> None:
        callbacks = list(dict.fromkeys([*_score_callbacks(self.locals.get("callback")), self]))
        names = [str(layer or "last") for other in callbacks for layer in other._layers]
        tags = [
            f"statemetric/{name}"
            + (f"-{earlier + 1}" if (earlier := names[:i].count(name)) else "")
            for i, name in enumerate(names)
        ]
        first = sum(len(other._layers) for other in callbacks[: callbacks.index(self)])
        self._tags = tags[first : first + len(self._layers)] if tags[1:] else ["statemetric"]

    def _find_mdp(self) -> MDP | None:
        try:
            own = None if self._env is None else mdp_of(self._env)
        except InputError as error:
            if self._given is None:
                notice(f"{error} The agent is scored without it.")
            own = self._given and replace(self._given, observations=None, emissions=None)
        mdp = self._given or own
        try:
            self._metric = self._metric or (bisimulation_metric(mdp) if mdp else None)
        except InputError as error:
            notice(f"{error} The agent is scored without it.")
            return None
        if own is None or mdp is None or mdp is own:
            return mdp
        if difference := differs(mdp, own):
            problem = f"The MDP given is not that of {env_name(self._env)}: {difference}."
            if mdp.n_states != own.n_states:
                raise InputError(f"{problem} Leave it out, and the environment's own is used.")
            notice(problem)
        # Only the environment's own MDP knows whether wrappers change the observations.
        return replace(mdp, observations=own.observations, emissions=own.emissions)

    def _every_state(self) -> NDArray[Any] | None:
        """Each state's observation, if a single observation is all that the agent reads."""
        if self._mdp is None or self._encoders[0].recurrent:
            return None
        table, n = self._mdp.observations, self._mdp.n_states
        given = self._mdp is self._given and self._mdp.emissions is None
        if table is None and given and self.training_env.observation_space == spaces.Discrete(n):
            table = np.arange(n)
        try:
            return None if table is None or self._encoders[0].pipeline(table).stacks else table
        except InputError:  # wrappers changed what the agent sees
            return None

    def _record(self) -> None:
        """The first environment's stream, which costs the agent no steps and no random numbers."""
        source, start = self._normaliser, bool(self.locals["dones"][0])
        batch = self.locals["new_obs"] if source is None else source.get_original_obs()
        observation = {key: np.array(value[0]) for key, value in leaves(batch).items()}
        info = (self.training_env.unwrapped.reset_infos if start else self.locals["infos"])[0]
        if self._env is None:
            state = state_in(info, None, self.training_env.observation_space)
        else:
            state = current_state(self._env, None, info)
        self._recorded.append((observation, start, (copy.deepcopy(info.get("factors")), state)))
        enough = len(self._recorded) == EVAL_STEPS or self.num_timesteps >= self._due
        if enough and len(self._recorded) > 2:
            observations, starts, labels = zip(*self._recorded, strict=True)
            categories = categories_of(self.training_env.observation_space)
            buffer = Buffer(stack(observations), np.array(starts), categories=categories)
            self._keep(labelled(buffer, env_name(self.training_env), list(labels)))

    def _score(self, encode: AgentLayer) -> dict[str, Any]:
        if isinstance(rows := self._rows, Buffer):
            metric = None if rows.states is None else self._metric
            return score(encode(rows), metric=metric, buffer=rows, dci=False)
        factors = self._mdp.factors if self._mdp else None
        return score(encode(rows), metric=self._metric, factors=factors, dci=False)

    def _record_whole(self, key: str, value: float) -> None:
        """Stable-Baselines3's console cuts long names, and fails if two then look alike."""
        for output in self.logger.output_formats:
            if isinstance(output, HumanOutputFormat):
                output.max_length = max(output.max_length, len(key))
        self.logger.record(key, value)

    def _by_layer(self, found: list[dict[str, Any]]) -> dict[str, Any]:
        return dict(zip(map(str, self._layers), found, strict=True)) if self._several else found[0]

    def _on_training_end(self) -> None:
        for layer, control in zip(self._layers, self._controls, strict=False):
            last = self.history[-1][1]
            own = last[str(layer)] if self._several else last
            if said := against_untrained(layer or "The last hidden layer", own, control):
                notice(said)

    def _on_step(self) -> bool:
        if self._rows is None:
            self._record()
        if self.num_timesteps < self._due or self._rows is None:
            return True
        self._due = self.num_timesteps + self._every
        found = list(map(self._score, self._encoders))
        self.history.append((self.num_timesteps, self._by_layer(found)))
        if self._encoders[0].recurrent and not self._controls:
            self._controls = [self._score(untrained_twin(one, 0)) for one in self._encoders]
            self.untrained = self._by_layer(self._controls)
        tags = [*self._tags, *(f"{tag}/untrained" for tag in self._tags)]
        for tag, scores in zip(tags, found + self._controls, strict=False):
            for name, value in _logged(scores).items():
                self._record_whole(f"{tag}/{name}", value)
        self.logger.dump(self.num_timesteps)
        return True
