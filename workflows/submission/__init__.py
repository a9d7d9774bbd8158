"""The jobs that a scheduler keeps: their registry and dashboard page, and `submit`, `status` and `cancel`."""
