"""Captions to a result."""
