"""The papers' results and our own, one module per figure."""

MODULES = {
    "encodings": "albers.encodings",
    "phases": "albers.phases",
    "capacity": "albers.capacity",
    "generalisation": "albers.generalisation",
    "transfer": "albers.transfer",
    "overlap-distances": "michlo.overlap_distances",
    "overlap-mig": "michlo.overlap_mig",
    "triplet-ranks": "michlo.triplet_ranks",
    "triplet-control": "michlo.triplet_control",
    "triplet-window": "michlo.triplet_window",
    "frame-skip": "michlo.frame_skip",
    "learned-metric": "buffer_only.learned_metric",
    "auxiliary": "auxiliary",
    "leaderboard-tuning": "buffer_only.tuning",
    "leaderboard": "buffer_only.leaderboard",
    "predictors": "buffer_only.predictors",
    "pixels": "pixels.probes",
    "atariari": "pixels.atariari",
    "control": "control.returns",
    "memory": "memory.runs",
}
