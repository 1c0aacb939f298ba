"""From whatever the user names to a tabular MDP or a metric."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from statemetric.buffers.buffer import Buffer
from statemetric.envs.finite import env_name, has_mdp_layer, mdp_of
from statemetric.errors import InputError, check_choice, check_count, check_number, check_unused
from statemetric.files.archives import check_version, read_npz, require_keys
from statemetric.files.atomic import PathLike
from statemetric.integrations.minigrid import Level, is_level
from statemetric.mdp.archive import holds_mdp
from statemetric.mdp.model import MDP
from statemetric.metrics.cross import stored_cross_metric
from statemetric.metrics.metric import stored_metric
from statemetric.scores import learned
from statemetric.sources.environments import collect
from statemetric.sources.estimated import estimated_mdp
from statemetric.sources.mdp_files import read_mdp
from statemetric.sources.registry import is_mdp_path, named_environment


def load_mdp(
    source: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    layout: str | None = None,
    unseen: str | None = None,
    seed: int = 0,
    sample: int | None = None,
) -> MDP:
    """Load the tabular MDP of an environment or a file, or estimate one from transitions.

    Args:
        source: A Gymnasium id or environment with a `P` table, a MiniGrid level, an `.npz`, CSV,
            `.mdp` or `.pomdp` file, or a buffer of discrete observations.
        env_args: Passed to `gymnasium.make`. For an `.npz`, the names of its arrays `P`, `R`,
            `start` and `observations`.
        layout: The order of the axes of `P` in an `.npz`: "SAS", "ASS" or "SSA".
        unseen: What an action that a state lacks does: "self-loop", "end" or "error".
        seed: Picks a MiniGrid layout, and seeds `sample`.
        sample: Estimate the MDP from this many steps of a random policy.

    Returns:
        The MDP. One that was estimated has `visits`.
    """
    if sample is not None:
        check_count("sample", sample)
    name, mdp = source, None
    if isinstance(source, MDP | Buffer) or is_mdp_path(source):
        sampling = sample is not None
        mdp = read_mdp(source, env_args=env_args, layout=layout, unseen=unseen, sampling=sampling)
        if not sampling:
            return mdp
        source, env_args = mdp, None
    else:
        check_unused("an environment", layout=layout)
    if sample is not None:
        name = env_name(name) if hasattr(name, "unwrapped") else str(name)
        return estimated_mdp(collect(source, sample, seed, env_args=env_args), name, unseen, mdp)
    env = named_environment(source, env_args)
    if not isinstance(env, gym.Env):
        raise InputError(
            f"A vector of {env_name(env)} has no tabular MDP. Give a single environment."
        )
    if is_level(env) and not has_mdp_layer(env):
        check_count("seed", seed, 0)
        env = Level(env, seed)
    mdp = mdp_of(env, unseen or "omit")
    if mdp is None:
        raise InputError(
            f"{env_name(env)} has no tabular MDP (a P table), so it has no exact metric. "
            "If its observations are discrete, estimate one with metric --sample N. Otherwise "
            "collect a buffer and score against that, or give an MDP file."
        )
    return mdp


def load_metric(path: PathLike) -> Any:
    """Read a saved metric.

    Args:
        path: An `.npz` file from `save`, `statemetric metric` or `statemetric learn-metric`.

    Returns:
        The `Metric`, `CrossMetric` or `LearnedMetric` that it holds.
    """
    arrays = read_npz(path)
    if "old_states" in arrays:
        return stored_cross_metric(arrays, path)
    if "estimator" not in arrays:
        if "distances" not in arrays and holds_mdp(arrays):
            raise InputError(f"{path} holds an MDP, not a metric. Open it with load_mdp.")
        return stored_metric(arrays, path)
    require_keys(path, arrays, "format_version")
    check_version(path, arrays["format_version"].tolist(), learned.FORMAT_VERSION)
    try:
        facts = {name: arrays[name].item() for name in learned.FACTS}
        check_choice("kind", facts["kind"], ("standard", "mico"))
        for name in ("c_t", "c_r", "reward_scale"):
            check_number(name, facts[name])
        if facts["estimator"] == "table":
            from statemetric.estimates.table import Table

            if arrays["table"].shape != arrays["keys"].shape * 2 or not arrays["table"].min() >= 0:
                raise ValueError("table needs a distance for each pair of keys")
            return learned.LearnedMetric(**facts, geometry=Table(arrays["keys"], arrays["table"]))
        from statemetric.estimates.network import stored_network

        return learned.LearnedMetric(**facts, geometry=stored_network(arrays, path))
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        if isinstance(error, InputError) and str(path) in str(error):
            raise
        raise InputError(f"{path} is damaged ({error!r:.200}). Learn the metric again.") from error
