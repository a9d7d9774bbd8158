"""Simulation of telephone channels: frequency responses, codecs and data augmentation."""
