"""A job's events, and the state that they add up to."""
