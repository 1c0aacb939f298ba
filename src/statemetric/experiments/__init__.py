"""The papers' results, one module per figure."""
