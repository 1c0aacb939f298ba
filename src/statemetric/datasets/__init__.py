"""One reader for each format in which other libraries store episodes."""
