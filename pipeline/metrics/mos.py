"""DistillMOS (Stahl and Gamper, 2025): a network that predicts listeners' mean opinion score, without a reference."""

import io
import math
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import numpy as np
lazy import distillmos
lazy import torch

from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.typing import Array

WINDOW_SIZE = 122_880  # samples: the network's input length, 7.68 s
MAX_HOP_SIZE = WIDE_RATE  # the `distillmos` package's spacing of windows
MAX_WINDOW_COUNT = 4  # covers a 20 s segment, for which the package would score 14 windows


def predict_mos(samples: Array) -> float:
    """Predict the mean opinion score of `samples`, as the mean over evenly spaced windows.

    Parameters
    ----------
    samples : ndarray of shape (sample,)
        Speech at 16 kHz, at any level. Up to 10.68 s, the windows and the score are those of the `distillmos` package.
        Longer input has `MAX_WINDOW_COUNT` windows, which leave gaps beyond 30 s.

    Returns
    -------
    float
        From 1 (bad) to 5 (excellent).
    """
    predictor = _load_predictor()
    last_start = max(len(samples) - WINDOW_SIZE, 0)
    window_count = min(1 + math.ceil(last_start / MAX_HOP_SIZE), MAX_WINDOW_COUNT)
    windows = (samples[start : start + WINDOW_SIZE] for start in np.linspace(0, last_start, window_count, dtype=int))
    with torch.inference_mode():
        return float(np.mean([predictor(torch.tensor(window[None], dtype=torch.float32)).item() for window in windows]))


@cache
def _load_predictor() -> Any:
    torch.set_num_threads(1)  # Dask provides the parallelism
    with redirect_stdout(io.StringIO()):  # the constructor prints the path of its weights
        return distillmos.ConvTransformerSQAModel().eval()
