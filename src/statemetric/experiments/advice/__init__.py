"""What a buffer alone says of a representation, checked against the returns of policies."""
