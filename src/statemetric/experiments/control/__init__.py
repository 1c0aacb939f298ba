"""DeepMind Control from pixels, in 100,000 frames."""
