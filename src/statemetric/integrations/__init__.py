"""Stable-Baselines3, Minari and MiniGrid."""
