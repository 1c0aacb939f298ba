"""Finite models, their optimal values, and readers of model files."""
