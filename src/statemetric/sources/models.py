"""From whatever the user names to a finite model or a metric."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import gymnasium as gym

from statemetric.buffers.buffer import Buffer
from statemetric.envs.finite import env_name, has_model_layer, model_of
from statemetric.errors import InputError, check_choice, check_count, check_number
from statemetric.files.archives import check_version, list_npz, read_npz, require_keys
from statemetric.files.atomic import PathLike
from statemetric.integrations.minigrid import Level, is_level
from statemetric.mdp.archive import holds_model, read_archive
from statemetric.mdp.cassandra import read_cassandra
from statemetric.mdp.model import MDP
from statemetric.mdp.table import read_table
from statemetric.metrics.metric import Metric, stored_metric
from statemetric.scores import learned
from statemetric.sources.buffers import load_buffer
from statemetric.sources.estimated import estimated_model
from statemetric.sources.registry import is_model_path, named_environment


def load_mdp(
    source: Any,
    *,
    env_args: Mapping[str, Any] | None = None,
    layout: str | None = None,
    unseen: str | None = None,
    seed: int = 0,
    sample: int | None = None,
) -> MDP:
    """The finite model of a Gymnasium id or environment, or the one in a file.

    `env_args` go to `gymnasium.make`, and `seed` picks a MiniGrid layout. For an `.npz`, they name
    its arrays `P`, `R`, `start` and `observations`, and `layout` ("SAS", "ASS" or "SSA") orders
    their axes. `unseen` ("self-loop", "end" or "error") treats the actions that a state lacks.
    A buffer of discrete observations gives an estimated model, and so does any environment with
    `sample`, a number of random steps.
    """
    if _is_buffer(source, env_args):
        if env_args or sample is not None:
            raise InputError(
                "A buffer holds its steps already: it takes no sample and no env_args."
            )
        name = "the buffer" if isinstance(source, Buffer) else str(source)
        return estimated_model(load_buffer(source), name, unseen)
    if sample is not None:
        return _sampled(source, env_args, layout, unseen, seed, sample)
    if isinstance(source, MDP):
        return source
    if is_model_path(source):
        if _is_archive(source):
            return read_archive(source, env_args or {}, layout, unseen)
        if env_args:
            raise InputError(f"{source} is a file, which takes no environment arguments.")
        cassandra = Path(source).suffix.lower() in (".pomdp", ".mdp")
        return (read_cassandra if cassandra else read_table)(source, unseen)
    env = named_environment(source, env_args)
    if not isinstance(env, gym.Env):
        raise InputError(
            f"A vector of {env_name(env)} has no finite model. Give a single environment."
        )
    if is_level(env) and not has_model_layer(env):
        check_count("seed", seed, 0)
        env = Level(env, seed)
    mdp = model_of(env, unseen or "omit")
    if mdp is None:
        raise InputError(
            f"{env_name(env)} has no finite model (a P table), so it has no exact metric. "
            "If its observations are discrete, estimate one with metric --sample N. Otherwise "
            "collect a buffer and score against that, or give a model file."
        )
    return mdp


def _is_archive(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".npz" or (Path(path).is_file() and is_zipfile(path))


def _is_buffer(source: Any, env_args: Mapping[str, Any] | None) -> bool:
    if not is_model_path(source):
        return isinstance(source, Buffer)
    if not _is_archive(source):
        return Path(source).is_dir() or Path(source).suffix.lower() in (".h5", ".hdf5", ".hdf")
    names = list_npz(source)
    acts = any(name.lower() in ("actions", "action", "acts", "act") for name in names)
    return acts and not holds_model(names) and "P" not in (env_args or {})


def _sampled(
    source: Any,
    env_args: Mapping[str, Any] | None,
    layout: str | None,
    unseen: str | None,
    seed: int,
    steps: int,
) -> MDP:
    from statemetric.sources.environments import collect  # which runs models, and so imports this

    check_count("sample", steps)
    name = str(source) if not hasattr(source, "unwrapped") else env_name(source)
    if is_model_path(source):
        source, env_args = load_mdp(source, env_args=env_args, layout=layout, unseen=unseen), None
    buffer = collect(source, steps, seed, env_args=env_args)
    return estimated_model(buffer, name, unseen, source if isinstance(source, MDP) else None)


def load_metric(path: PathLike) -> Metric | learned.LearnedMetric:
    """Read an exact or a learned metric, as its `save` or the command wrote it."""
    arrays = read_npz(path)
    if "estimator" not in arrays:
        if "distances" not in arrays and holds_model(arrays):
            raise InputError(f"{path} holds a model, not a metric. Open it with load_mdp.")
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
