"""An encoder as a wrapper of Stable-Baselines3's vector environments."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from statemetric.integrations.pipeline import notice_normalised


class VecEncoded(VecEnvWrapper):
    def __init__(self, venv: VecEnv, encoding: Any) -> None:
        notice_normalised(venv)
        self._encoding = encoding
        super().__init__(venv, encoding.space)

    def reset(self) -> Any:
        return self._encoding.batch(self.venv.reset())

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = self._encoding.one(info["terminal_observation"])
        return self._encoding.batch(observations), rewards, dones, infos
