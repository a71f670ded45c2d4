"""The checkpoint file, captions from it, and its export."""
