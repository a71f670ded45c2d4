"""Scores from tokens, scores from a matrix, and the bootstrap."""
