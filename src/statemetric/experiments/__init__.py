"""The papers' results, one module per figure."""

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
}
