"""Progress bars, terminal tables, the style of plots, and page templates."""
