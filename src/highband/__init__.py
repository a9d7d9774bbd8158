"""Restore the 4-8 kHz band that telephony removes from speech.

Arrays are extended here. Files, corpora and training are in `highband.workflows`.
"""

lazy from highband.arrays import extend
lazy from highband.pipeline.errors import HighbandError
lazy from highband.pipeline.inference.extender import Extender
lazy from highband.pipeline.inference.passages.extender import PassageExtender
lazy from highband.pipeline.inference.stream import Stream
lazy from highband.pipeline.mixtures.estimator import WeightedGaussianMixture
lazy from highband.storage.datasets.models import load

__all__ = ["Extender", "HighbandError", "PassageExtender", "Stream", "WeightedGaussianMixture", "extend", "load"]
__version__ = "0.3.0"
