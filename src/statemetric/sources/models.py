"""From whatever the user names to a finite model or a metric."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from statemetric.envs.finite import env_name, has_model_layer, model_of
from statemetric.errors import InputError, check_count
from statemetric.files.archives import check_version, read_npz, require_keys
from statemetric.files.atomic import PathLike
from statemetric.integrations.minigrid import Level, is_level
from statemetric.mdp.cassandra import read_cassandra
from statemetric.mdp.model import MDP
from statemetric.mdp.table import read_table
from statemetric.metrics.metric import Metric, stored_metric
from statemetric.scores import learned
from statemetric.sources.registry import is_model_path, named_environment


def load_mdp(
    source: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    layout: str | None = None,
    unseen: str | None = None,
    seed: int = 0,
) -> MDP:
    """The finite model of a Gymnasium id or environment, or the one in a file.

    `env_args` go to `gymnasium.make`, and `seed` picks a MiniGrid layout. `layout` ("SAS" or "ASS")
    orders the arrays of an `.npz`. `unseen` ("self-loop", "end" or "error") treats the actions
    that a state lacks.
    """
    if isinstance(source, MDP):
        return source
    if is_model_path(source):
        if env_args:
            raise InputError(f"{source} is a file, which takes no environment arguments.")
        suffix = Path(source).suffix.lower()
        if suffix in (".pomdp", ".mdp"):
            return read_cassandra(source, unseen)
        if suffix != ".npz":
            return read_table(source, unseen)
        arrays = read_npz(source, only={"P", "R"})
        require_keys(source, arrays, "P", "R")
        try:
            return MDP.from_arrays(arrays["P"], arrays["R"], layout=layout, unseen=unseen)
        except InputError as error:
            raise InputError(f"{source}: {error}") from error
    env = named_environment(source, env_args)
    if is_level(env) and not has_model_layer(env):
        check_count("seed", seed, 0)
        env = Level(env, seed)
    mdp = model_of(env, unseen or "omit") if isinstance(env, gym.Env) else None
    if mdp is None:
        raise InputError(
            f"{env_name(env)} has no finite model (a P table), so it has no exact metric. "
            "Collect a buffer and score against that, or give a model file."
        )
    return mdp


def load_metric(path: PathLike) -> Metric | learned.LearnedMetric:
    """Read an exact or a learned metric, as its `save` or the command wrote it."""
    arrays = read_npz(path)
    if "estimator" not in arrays:
        return stored_metric(arrays, path)
    require_keys(path, arrays, "format_version")
    check_version(path, arrays["format_version"].tolist(), learned.FORMAT_VERSION)
    try:
        facts = {name: arrays[name].item() for name in learned.FACTS}
        if facts["estimator"] == "table":
            from statemetric.estimates.table import Table

            return learned.LearnedMetric(**facts, geometry=Table(arrays["keys"], arrays["table"]))
        from statemetric.estimates.network import stored_network

        return learned.LearnedMetric(**facts, geometry=stored_network(arrays, path))
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged ({error!r:.200}). Learn the metric again.") from error
