"""Objective speech quality scores, and confidence intervals for their means."""
