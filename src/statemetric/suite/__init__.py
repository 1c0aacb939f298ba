"""`benchmark`: a comparison in each of several environments, and their aggregate."""
