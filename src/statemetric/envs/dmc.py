"""dm_control's tasks through Shimmy, rendered quickly and without a screen."""

import gc
import logging
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym

from statemetric.envs.pixels import Pixels, cannot_render, mujoco_rendering, prepare_rendering
from statemetric.errors import import_extra

prepare_rendering()  # dm_control picks its backend on import
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", module="glfw")  # without a screen, physics still works
    try:
        _render: Any = import_extra("dm_control._render", "dmc")
    except (AttributeError, OSError, RuntimeError) as _error:  # the user's backend did not load
        raise cannot_render(_error) from _error
    _shimmy: Any = import_extra("shimmy.dm_control_compatibility", "dmc")
# This holds even if dm_control was imported first. Its own rendering thread would be gone when it
# frees its contexts at exit.
if prepare_rendering() or _render.BACKEND == "osmesa":
    _in_place = _render.executor.PassthroughRenderExecutor
    _render.Renderer = partial(_render._import_osmesa(), render_executor_class=_in_place)
# MuJoCo warns of an attribute in the suite's own files, which a user can do nothing about.
logging.getLogger("absl").addFilter(lambda record: "settotalmass" not in record.getMessage())


class DMControl(_shimmy.DmControlCompatibilityV0):
    """Shimmy's environment, with a spec and a pickle that another process can load.

    Loading either imports this module, which selects the backend before dm_control does.
    """

    def __init__(self, task: str, **arguments: Any) -> None:
        made: Any = gym.spec(task).entry_point(**arguments)  # type: ignore[misc, operator]
        super().__init__(made._env, made.render_mode, made.render_kwargs)

    def __getstate__(self) -> dict[str, Any]:
        for timer in self.physics.data.timer:  # so that equal states give equal bytes
            timer.duration = 0
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)


def task_spec(name: str) -> gym.envs.registration.EnvSpec:
    is_versioned = gym.envs.registration.parse_env_id(name)[2] is not None
    spec = gym.spec(name if is_versioned else f"{name}-v0")  # as `gymnasium.make` allows
    return replace(spec, entry_point=f"{__name__}:DMControl", kwargs={"task": spec.id})


class CameraPixels(Pixels):
    """Frames from a camera that is kept, without antialiasing, shadows, reflections or sky."""

    _camera: Any = None
    _model: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_camera": None, "_model": None}

    def _check_renders(self) -> None:
        """It renders in any `render_mode`."""

    def _new_camera(self, physics: Any) -> Any:
        from dm_control.mujoco import Camera, mjtRndFlag

        visual = physics.model.vis
        visual.quality.offsamples = visual.quality.shadowsize = 0
        if self.render_mode is None:  # otherwise `render` needs the whole framebuffer
            visual.global_.offwidth = visual.global_.offheight = self._size
        with mujoco_rendering():
            physics.contexts  # noqa: B018 (creates them)
        # Quadruped's camera 0 looks on from afar; published results use its tracking camera.
        usual = 2 if _domain(physics) == "quadruped" else min(physics.model.ncam - 1, 0)
        number = self.get_wrapper_attr("render_kwargs").get("camera_id", usual)
        camera = Camera(physics, self._size, self._size, number)
        for effect in ("SHADOW", "REFLECTION", "SKYBOX"):
            camera.scene.flags[getattr(mjtRndFlag, f"mjRND_{effect}")] = False
        return camera

    def _rendered(self) -> Any:
        physics = self.get_wrapper_attr("physics")
        if self._camera is None or self._model is not physics.model:  # some resets recompile it
            self._camera, self._model = self._new_camera(physics), physics.model
        # Collecting another environment's context in mid-frame would make that one current.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return self._camera.render()
        finally:
            if collecting:
                gc.enable()

    def _factors(self, observation: Any) -> dict[str, Any]:
        if _domain(physics := self.get_wrapper_attr("physics")) != "reacher":
            return super()._factors(observation)
        # Its joint angles are unbounded, so no frame determines them.
        geoms, bodies = physics.named.data.geom_xpos, physics.named.data.xpos
        places = {"finger": geoms["finger"], "elbow": bodies["hand"], "target": geoms["target"]}
        return {f"{name}_{'xy'[i]}": float(at[i]) for name, at in places.items() for i in (0, 1)}


def _domain(physics: Any) -> str:
    return type(physics).__module__.removeprefix("dm_control.suite.")
