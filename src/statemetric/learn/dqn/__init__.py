"""A two-layer DQN, twice: in torch for any environment, and compiled for finite ones."""
