"""Finite MDPs, their optimal values, and readers of MDP files."""
