"""Albers et al. 2021: bisimulation metrics as a yardstick and a loss for what a DQN learns."""
