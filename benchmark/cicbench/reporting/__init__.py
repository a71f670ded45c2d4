"""Results to tables, CSVs and plots."""
