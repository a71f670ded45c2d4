"""A plan of learners, settings, seeds and task orders, to boards and a summary."""
