"""The reference learners and the two bounds, one file each."""
