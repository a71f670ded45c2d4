"""What strings the steps together."""
