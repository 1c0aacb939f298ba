"""Networks from observations to latents: ours, the user's, and layers of live modules."""
