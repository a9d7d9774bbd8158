"""Workflow files, and `run`, which executes their steps in order."""
