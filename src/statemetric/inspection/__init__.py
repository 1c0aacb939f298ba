"""`inspect`: several encoders, checkpoints and layers on the same observations."""
