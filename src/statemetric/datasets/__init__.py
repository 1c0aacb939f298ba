"""One reader for each format in which other libraries store episodes.

A format of named arrays is a `Layout`, listed in `arrays.LAYOUTS`. Any other is a module with
`matches(source)` and `read(source)`, listed in `registry.READERS`.
"""
