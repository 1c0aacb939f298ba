"""Past both papers: metrics and encoders from a replay buffer alone."""
