"""Losses, networks, encoder training and DQN."""
