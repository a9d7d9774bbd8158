"""Applying a model to audio: the block extender, live streams and bandwidth segmentation."""
