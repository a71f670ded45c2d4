"""The `Learner` interface, and one file for each learner."""
