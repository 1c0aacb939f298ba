"""The agents that evaluate a representation by learning on it: ours, and the user's."""
