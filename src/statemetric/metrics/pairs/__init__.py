"""Proven bounds on the distances of chosen pairs of states, where the whole metric is too large."""
