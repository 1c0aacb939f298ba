"""The papers' tasks, and any tabular MDP, as Gymnasium environments."""
