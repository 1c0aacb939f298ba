"""Encoders from pixels, on Atari and DeepMind Control, and behind distractors."""
