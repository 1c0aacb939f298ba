"""Arrays and tables as people save them; atomic, versioned writes."""
