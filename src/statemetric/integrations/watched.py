"""A random rollout to score an agent on, which is the same whatever the agent's seed."""

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.wrappers import HumanRendering, RecordVideo
from stable_baselines3.common.monitor import Monitor

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.envs.finite import wrappers_of
from statemetric.errors import InputError

EVAL_STEPS = 500


@contextlib.contextmanager
def _forked_global_generators() -> Iterator[None]:
    """An environment may draw from the global generators, as the agent does."""
    pythons, numpys = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([]):
            for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
                seed(0)
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)  # noqa: NPY002


def random_steps(env: Any) -> Buffer:
    """Seeded, in a copy of the environment that writes to none of its files."""
    layers = wrappers_of(env)
    if env.render_mode == "human" or any(
        isinstance(w, RecordVideo | HumanRendering) for w in layers
    ):
        raise InputError("it draws to a screen or a video")
    no_logs = {id(w.results_writer): None for w in layers if isinstance(w, Monitor)}
    try:
        with _forked_global_generators():
            return collect_from(copy.deepcopy(env, no_logs), EVAL_STEPS, 0)
    except Exception as error:  # objects refuse to be copied with any kind of error
        raise InputError(f"a copy of it does not run: {error!s:.80}") from error
