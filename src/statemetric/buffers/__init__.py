"""Episodes of observations: the buffer type, collecting, and sampling from it."""
