"""Results aggregated over seeds and task orders, with intervals and significance tests."""
