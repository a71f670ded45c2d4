"""Reading records and writing outputs."""
