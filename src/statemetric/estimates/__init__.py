"""Behavioural distance estimated from a buffer, for where there is no tabular MDP."""
