"""Exact state metrics: the transport kernel, the fixed point and the quotient."""
