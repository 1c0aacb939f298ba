"""Watch a DQN's hidden layer approach the metric. Then run: tensorboard --logdir out/logs"""

from stable_baselines3 import DQN

from statemetric.sb3 import ScoreCallback

watch = ScoreCallback(every=500)
DQN("MlpPolicy", "FrozenLake-v1", seed=0, tensorboard_log="out/logs").learn(2000, callback=watch)
for step, scores in watch.history:
    print(step, scores["bisimulation"]["spearman"])
