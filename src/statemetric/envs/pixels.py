"""Observations in pixels for any environment that renders, with its true state in `info`."""

import ctypes.util
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from statemetric.envs.finite import env_name
from statemetric.envs.spaces import leaves
from statemetric.envs.wrappers import Observing
from statemetric.errors import InputError

SMALLEST_IMAGE_SIDE = 12


@cache
def prepare_rendering() -> bool | None:
    """Without a screen, select software rendering wherever the user has selected nothing.

    Returns whether OSMesa was found, or None if MuJoCo's backend was not ours to select.
    """
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return None
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame's
    if os.environ.get("MUJOCO_GL") or os.environ.get("PYOPENGL_PLATFORM"):
        return None
    if found := bool(ctypes.util.find_library("OSMesa")):
        os.environ["MUJOCO_GL"] = "osmesa"
        os.environ.setdefault("LP_NUM_THREADS", "0")  # threads only slow down frames this small
    return found


def cannot_render(cause: object) -> InputError:
    return InputError(
        f"MuJoCo cannot render ({cause!s:.100}). Without a screen it needs OSMesa: on Debian or "
        "Ubuntu, run apt-get install libosmesa6. With a GPU, MUJOCO_GL=egl also works."
    )


@contextmanager
def mujoco_rendering() -> Iterator[None]:
    if prepare_rendering() is False:
        raise cannot_render("there is no screen")
    try:
        yield
    except Exception as error:  # OpenGL's loaders fail with any kind of error
        raise cannot_render(error) from error


def shows_frames(env: gym.Env[Any, Any]) -> bool:
    """Whether its observations are already grey or colour images in bytes."""
    space = env.observation_space
    shape = space.shape or ()
    is_image = len(shape) > 1 and shape[2:] in ((), (1,), (3,))
    return is_image and space.dtype == np.uint8 and min(shape[:2]) >= SMALLEST_IMAGE_SIDE


class Pixels(Observing, gym.ObservationWrapper[Any, Any, Any]):
    """Observe square frames: the environment's own, resized, or else those that it renders.

    Its own observation, unless that holds an image, becomes `info["factors"]`.
    """

    def __init__(self, env: gym.Env[Any, Any], size: int, grey: bool = False) -> None:
        super().__init__(env, size=size, grey=grey)
        self._size, self._grey, self._renders = size, grey, not shows_frames(env)
        self._has_rendered = False
        if self._renders:
            self._check_renders()
        channels: Any = (3,) if self._renders else env.observation_space.shape[2:]  # type: ignore[index]
        self._shape = (size, size) if grey else (size, size, *channels)
        self.observation_space = gym.spaces.Box(0, 255, self._shape, np.uint8)

    def _check_renders(self) -> None:
        if self.render_mode != "rgb_array":
            can = "rgb_array" in self.metadata.get("render_modes", ())
            fix = 'Make it with render_mode="rgb_array"' if can else "Leave pixels out"
            raise InputError(f"{env_name(self.env)} does not render to arrays. {fix}.")

    def _rendered(self) -> Any:
        if not self._has_rendered:
            self._has_rendered = True
            # Gymnasium checks the first frame. Its rate does not matter, and floats are converted.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*(No render fps|numpy array with dtype uint8)")
                return self._rendered()
        prepare_rendering()
        if hasattr(self.unwrapped, "mujoco_renderer"):
            with mujoco_rendering():
                return self.env.render()
        try:
            return self.env.render()
        except gym.error.DependencyNotInstalled as error:
            fix = "Run: pip install pygame-ce" if "pygame" in str(error) else error
            raise InputError(f"{env_name(self.env)} lacks a package to render. {fix}") from error

    def observation(self, observation: Any) -> NDArray[np.uint8]:
        frame = np.squeeze(self._rendered() if self._renders else observation)
        if frame.dtype.kind == "f":  # from 0 to 1, as MinAtar's
            frame = np.rint(255 * frame.clip(0, 1))
        image = Image.fromarray(frame.astype(np.uint8, copy=False))
        image = image.convert("L" if self._shape[2:] != (3,) else "RGB")
        # Averaging over areas keeps a ball that is smaller than a new pixel.
        image = image.resize((self._size, self._size), Image.Resampling.BOX)
        return np.array(image).reshape(self._shape)

    def _factors(self, observation: Any) -> dict[str, Any]:
        parts = {key or "observation": np.array(part) for key, part in leaves(observation).items()}
        if not self._renders or any(part.ndim > 2 for part in parts.values()):
            return {}
        return {key: part for key, part in parts.items() if part.size and part.dtype.kind in "biuf"}

    def _observe(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if "factors" not in info and (factors := self._factors(observation)):
            info = info | {"factors": factors}
        return self.observation(observation), info
