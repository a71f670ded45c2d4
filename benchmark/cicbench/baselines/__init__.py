"""The training loop, and one file for each learner."""
