"""Perceptual scores of 16 kHz speech, from optional packages: DistillMOS, PESQ, ViSQOL, STOI and ESTOI."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
lazy import pesq
lazy import pystoi
lazy import visqol

from highband.pipeline.dsp.frames import WIDE_RATE
from highband.pipeline.metrics.mos import predict_mos
from highband.pipeline.typing import Array

MIN_SAMPLES = WIDE_RATE // 2
MAX_SAMPLES = 20 * WIDE_RATE  # pesq overflows its buffers beyond 50 speech bursts, which take more than 20 s
STOI_SENTINEL = 1e-5  # pystoi's return value when there are too few speech frames


class PerceptualScore(NamedTuple):
    """A score's function, the minimum of its scale, the package that it imports, and the extra that installs it."""

    function: Callable[[Array, Array], float]
    min_score: float
    package: str
    extra: str

    @property
    def is_installed(self) -> bool:
        """Whether `package` is importable."""
        return find_spec(self.package) is not None

    def __call__(self, reference: Array, estimate: Array) -> float:
        """Score `estimate` against `reference`.

        Parameters
        ----------
        reference, estimate : ndarray of shape (sample,)
            At most `MAX_SAMPLES` samples at 16 kHz.

        Returns
        -------
        float
            NaN if `reference` has too little speech. `min_score` if `estimate` is silent; otherwise a system could
            raise its mean by failing on difficult files.
        """
        if len(reference) < MIN_SAMPLES or not reference.any():
            return np.nan
        return self.function(reference, estimate) if estimate.any() else self.min_score


def _compute_mos(_reference: Array, estimate: Array) -> float:
    return predict_mos(estimate)


def _compute_pesq(reference: Array, estimate: Array) -> float:
    try:
        return float(pesq.pesq(WIDE_RATE, reference, estimate, "wb"))
    except pesq.NoUtterancesError, pesq.BufferTooShortError:
        return np.nan


@cache
def _create_visqol_api() -> Any:
    api = visqol.VisqolApi()
    api.create(mode="speech", use_lattice_model=False)
    return api


def _compute_visqol(reference: Array, estimate: Array) -> float:
    try:
        result = _create_visqol_api().measure_from_arrays(reference.astype(float), estimate.astype(float), WIDE_RATE)
    except ValueError, IndexError:  # no spectrogram patch contains speech
        return np.nan
    return float(result.moslqo)


def _compute_stoi(reference: Array, estimate: Array, *, estoi: bool) -> float:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        score = float(pystoi.stoi(reference, estimate, WIDE_RATE, extended=estoi))
    return np.nan if score == STOI_SENTINEL else score


SCORES = {
    "mos": PerceptualScore(_compute_mos, min_score=1.0, package="distillmos", extra="mos"),
    "pesq": PerceptualScore(_compute_pesq, min_score=1.0, package="pesq", extra="pesq"),
    "visqol": PerceptualScore(_compute_visqol, min_score=1.0, package="visqol", extra="metrics"),
    "stoi": PerceptualScore(partial(_compute_stoi, estoi=False), min_score=0.0, package="pystoi", extra="metrics"),
    "estoi": PerceptualScore(partial(_compute_stoi, estoi=True), min_score=0.0, package="pystoi", extra="metrics"),
}
