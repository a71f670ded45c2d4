"""A recipe and a corpus to a benchmark; its files, exports and card."""
