"""Run many jobs, store each result, and resume."""
