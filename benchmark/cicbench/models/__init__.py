"""The captioners, decoding, the checkpoint file and torch datasets."""
