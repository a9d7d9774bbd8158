"""`evaluate`: score bandwidth extension systems against wideband references."""
