"""`pixels`, `frame_stack` and `action_repeat`: the arguments and wrappers that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from statemetric.envs.pixels import SMALLEST_IMAGE_SIDE, Pixels, shows_frames
from statemetric.envs.wrappers import FrameSkip
from statemetric.errors import InputError, check_count
from statemetric.integrations.atari import ADDRESSES, AtariFactors
from statemetric.limits import check_memory


def is_dm_control(env: gym.Env[Any, Any]) -> bool:
    return any(kind.__name__ == "DmControlCompatibilityV0" for kind in type(env.unwrapped).__mro__)


@dataclass(frozen=True)
class Preprocessing:
    pixels: int | None = None
    frame_stack: int | None = None
    action_repeat: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                check_count(name, value, SMALLEST_IMAGE_SIDE if name == "pixels" else 1)
        if self:
            stack = 3 * int(self.pixels or 1) ** 2 * int(self.frame_stack or 1)
            check_memory(32 * stack, "One observation", "Lower pixels or frame_stack.")

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def arguments(self, env: gym.Env[Any, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """For `gymnasium.make`, in place of those `given`, with which `env` was made."""
        arguments, bare, repeat = dict(given), env.unwrapped, int(self.action_repeat or 1)
        if hasattr(bare, "ale"):
            if self.pixels:
                arguments.setdefault("obs_type", "grayscale")
            if self.action_repeat and arguments.setdefault("frameskip", repeat) != repeat:
                raise InputError("action_repeat replaces an Atari game's frameskip. Give only one.")
        elif (given.get("max_episode_steps") or 0) > 0:
            arguments["max_episode_steps"] *= repeat
        renders = self.pixels and not shows_frames(env) and not is_dm_control(env)
        if renders and "rgb_array" in env.metadata.get("render_modes", ()):
            arguments.setdefault("render_mode", "rgb_array")
            if hasattr(bare, "mujoco_renderer"):
                arguments = {"width": self.pixels, "height": self.pixels} | arguments
        return arguments

    def wrap(self, env: Any, colour: bool = False) -> Any:
        """`colour` keeps an Atari game's colours."""
        if not self:
            return env
        if not isinstance(env, gym.Env):
            raise InputError(
                "pixels, frame_stack and action_repeat apply to a single environment. "
                "Make the vector from environments that make_env returns."
            )
        is_atari = hasattr(bare := env.unwrapped, "ale")
        if self.action_repeat:
            skipped = bare._frameskip if is_atari else 1  # type: ignore[attr-defined]
            if not isinstance(skipped, int) or self.action_repeat % skipped:
                raise InputError(
                    f"This game already skips {skipped} frames, so action_repeat cannot be "
                    f"{self.action_repeat}. Give its id, or make it with frameskip=1."
                )
            if self.action_repeat > skipped:
                env = FrameSkip(env, int(self.action_repeat) // skipped)
        if is_atari and bare._game in ADDRESSES:  # type: ignore[attr-defined]
            env = AtariFactors(env)
        if self.pixels and is_dm_control(env):
            from statemetric.envs.dmc import CameraPixels

            env = CameraPixels(env, int(self.pixels))
        elif self.pixels:
            env = Pixels(env, int(self.pixels), grey=is_atari and not colour)
        if self.frame_stack:
            env = gym.wrappers.FrameStackObservation(env, int(self.frame_stack))
        return env
