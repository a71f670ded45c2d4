"""Results to statistics, tables, plots and boards."""
