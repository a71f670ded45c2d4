"""The `Metric` interface and one file for each metric; scores from a matrix; the bootstrap."""
