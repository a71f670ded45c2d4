"""Leaderboards, and the site that lists them."""
