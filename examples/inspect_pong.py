"""DINOv2, PCA, an untrained CNN or our default: which keeps the ball and the paddles of Pong?"""

import statemetric as sm

env = sm.AtariFactors(sm.make_env("ALE/Pong-v5", env_args={"frameskip": 16}))
training, held_out = sm.collect(env, 2000, seed=1), sm.collect(env, 800)
encoders = {
    "DINOv2": "hf:facebook/dinov2-small",
    "PCA": sm.train_encoder(training, "pca", latents=80),
    "untrained": sm.train_encoder(training, "random", latents=80),
    "ours": sm.train_encoder(training, steps=1000),
}
result = sm.inspect(encoders, held_out, report="pong.html")
print(*result.findings, sep="\n")
