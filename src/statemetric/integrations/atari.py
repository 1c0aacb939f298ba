"""Atari games with their true factors, read from the console's memory.

The addresses are those of AtariARI: Anand et al. 2019, "Unsupervised State Representation
Learning in Atari". Only those that the tests can verify in the frames are kept.
"""

from typing import Any

import gymnasium as gym

from statemetric.envs.wrappers import Observing
from statemetric.errors import InputError

ADDRESSES = {
    "boxing": {"player_x": 32, "player_y": 34, "enemy_x": 33, "enemy_y": 35},
    "breakout": {"ball_x": 99, "ball_y": 101, "player_x": 72},
    "freeway": {"player_y": 14} | {f"enemy_car_x_{lane}": 108 + lane for lane in range(10)},
    "pong": {"ball_x": 49, "ball_y": 54, "player_y": 51, "enemy_y": 50},
    "seaquest": {"player_x": 70, "player_y": 97, "oxygen_meter_value": 102},
    "space_invaders": {"player_x": 28, "enemies_x": 26},
}


class AtariFactors(Observing):
    """Add an Atari game's object positions to `info["factors"]`, so that `collect` records them.

    Args:
        env: Boxing, Breakout, Freeway, Pong, Seaquest or Space Invaders, under any wrappers.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        if not hasattr(getattr(env, "unwrapped", None), "ale"):
            raise InputError(
                f"Expected a single Atari environment, such as ALE/Pong-v5, not {env!r:.60}."
            )
        super().__init__(env)
        if (game := env.get_wrapper_attr("_game")) not in ADDRESSES:
            raise InputError(
                f"The factors of {game} are not known, only those of {', '.join(ADDRESSES)}. "
                'A wrapper of your own can put them in info["factors"].'
            )
        self._addresses = ADDRESSES[game]

    def _observe(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        memory = self.get_wrapper_attr("ale").getRAM()
        factors = {name: int(memory[at]) for name, at in self._addresses.items()}
        return observation, info | {"factors": factors}
