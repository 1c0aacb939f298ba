"""Measure and learn state representations for reinforcement learning.

`__init__.pyi` lists the public names. Each loads on first use, so that nothing imports torch until
something trains.
"""

import gymnasium
import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _name, _entry, _steps in (
    ("XYSquares", "xysquares:XYSquares", 500),
    ("Gridworld", "gridworld:Gridworld", 100),
    ("Hallway", "hallway:Hallway", 100),
    ("Beacon", "beacon:Beacon", 100),
):
    gymnasium.register(
        f"statemetric/{_name}-v0", f"{__name__}.envs.{_entry}", max_episode_steps=_steps
    )
gymnasium.register("statemetric/Noisy-v0", f"{__name__}.sources.environments:noisy")
