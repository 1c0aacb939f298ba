"""Michlo et al. 2022: temporal triplets repair VAEs whose observations do not overlap."""
