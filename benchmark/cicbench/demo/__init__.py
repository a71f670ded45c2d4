"""The demo, and the synthetic data that it draws."""
