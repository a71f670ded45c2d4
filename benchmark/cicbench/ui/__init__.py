"""The terminal, and what any command may show: a table, a plot or a page."""
