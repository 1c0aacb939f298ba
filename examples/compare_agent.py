"""Rank representations by how soon your own agent, here PPO, learns on them.

Drop the arguments in `quick` for a full-length comparison.
"""

from stable_baselines3 import PPO

import statemetric as sm


def ppo(trial):
    model = PPO("MlpPolicy", trial.make_env(), n_steps=128, seed=trial.seed, device="cpu")
    for step in trial.eval_steps:
        model.learn(step - model.num_timesteps, reset_num_timesteps=False)
        yield lambda obs: model.predict(obs, deterministic=True)[0]


quick = {"steps": 200, "seeds": 1, "workers": 1}
result = sm.compare("CartPole-v1", ["raw", "beta-vae"], agent=ppo, **quick)
print(result)
