"""The agents that judge a representation by learning on it."""
