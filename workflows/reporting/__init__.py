"""HTML reports, and their plots and tables."""
