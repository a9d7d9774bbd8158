"""Helpers of the quality benchmarks: a corpus's utterances, and a system's mean scores on them."""

import argparse
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from highband.pipeline.metrics import perceptual, spectral
from highband.pipeline.typing import Array
from highband.storage import corpora, paths
from highband.storage.corpora import AudioSource

FULL_SCALE = 2**15


def build_parser(description: str | None, default_stride: int) -> argparse.ArgumentParser:
    """Return a parser of the options that every quality benchmark has."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", help="wideband speech")
    parser.add_argument("--model", default="default")
    parser.add_argument("--every", type=int, default=default_stride, help="use every Nth file")
    return parser


def list_test_files(corpus: str) -> list[AudioSource]:
    """Return the files of the test split of `corpus`, sorted by name."""
    return corpora.list_utterances(paths.make_absolute(corpus), "test")


def read_reference(file: AudioSource) -> Array:
    """Return the speech of `file` at 16 kHz, truncated to the length that every metric accepts."""
    return next(corpora.read_wideband_segments(file, perceptual.MAX_SAMPLES))


def quantize_to_pcm16(samples: Array, length: int) -> Array:
    """Return the first `length` of `samples`, rounded to 16 bits."""
    return np.round(samples[:length] * FULL_SCALE) / FULL_SCALE


def compute_mean_scores(
    references: Iterable[Array], outputs: Iterable[Array], metric_names: Sequence[str]
) -> dict[str, float]:
    """Return the means over utterances of the spectral scores, and of the perceptual `metric_names`."""
    rows = []
    for wide, output in zip(references, outputs, strict=True):
        quantized = quantize_to_pcm16(output, len(wide))
        perceptual_scores = {name: perceptual.SCORES[name](wide, quantized) for name in metric_names}
        rows.append(perceptual_scores | spectral.compute_scores(wide, quantized))
    return pd.DataFrame(rows).mean().to_dict()
