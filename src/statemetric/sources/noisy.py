"""`statemetric/Noisy-v0`: an environment with distractors, by name for the command line."""

from typing import Any

from statemetric.envs.noise import Noisy
from statemetric.errors import import_extra
from statemetric.integrations.minigrid import is_level
from statemetric.sources.environments import make_env
from statemetric.sources.registry import is_mdp_path, named_environment

TILE = 4  # pixels a side
OWN = ("strength", "mixing", "mixing_seed")


def noisy(env: str = "statemetric/XYSquares-v0", **arguments: Any) -> Noisy:
    """`env` is an id or an MDP's file, and gets the arguments that are not `Noisy`'s own.

    A MiniGrid level is fully observed, in pixels.
    """
    own = {name: arguments.pop(name) for name in OWN if name in arguments}
    if is_mdp_path(env):
        return Noisy(make_env(env, env_args=arguments), **own)
    if is_level(inner := named_environment(env, arguments)):
        wrappers = import_extra("minigrid.wrappers", "minigrid")
        inner = make_env(wrappers.ImgObsWrapper(wrappers.RGBImgObsWrapper(inner, tile_size=TILE)))
    return Noisy(inner, **own)
