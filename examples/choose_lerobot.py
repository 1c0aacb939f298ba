"""DINOv2, PCA or ours: which should a policy for this LeRobot dataset look through?"""

import sys

import statemetric as sm

demos = sm.load_buffer(sys.argv[1], format="lerobot")
result = sm.compare(
    buffer=demos,
    methods=["pca", "salient"],
    encoders={"DINOv2": "hf:facebook/dinov2-small"},
    out="out/lerobot",
)
print(result)
