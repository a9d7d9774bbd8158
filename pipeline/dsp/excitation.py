"""Excitation spectra: the fine structure of the missing bands, from the narrowband's own or from noise.

The network and the front end ``bands`` multiply them by an estimated spectral envelope.
"""

import hashlib
from functools import cache

import numpy as np

from highband.pipeline.dsp.filterbanks import select_bins
from highband.pipeline.dsp.frames import WIDE_BIN_COUNT, WIDE_HOP
from highband.pipeline.dsp.windows import make_hann_window
from highband.pipeline.typing import Array

VOICE_BINS = select_bins(300, 1300)  # in voiced speech, this band's temporal envelope has the pitch period
ENVELOPE_SAMPLES = 32  # per frame
NOISE_PERIOD_FRAMES = 1024  # 10 s, too long for a listener to recognize a repetition
NOISE_SEED = b"highband"

_VOICE_BIN_COUNT = VOICE_BINS.stop - VOICE_BINS.start
_TO_ANALYTIC_SIGNAL = np.fft.ifft(np.eye(_VOICE_BIN_COUNT), ENVELOPE_SAMPLES).astype(np.complex64)


def replicate_band(spectrum: Array, magnitudes: Array, source_bins: slice, stop_bin: int, epsilon: Array) -> Array:
    """Whiten one band and translate copies of it upwards (spectral band replication).

    The copies keep the source band's phases, and so the timing of its pitch pulses and bursts.

    Parameters
    ----------
    spectrum : (frame, 81) complex64
        Narrowband spectra.
    magnitudes : (frame, 81) float32
        ``abs(spectrum)``, which callers have already computed.
    source_bins
        The band to copy. Its width must be a multiple of 100 Hz, the frame rate, or overlapping frames lose coherence.
    stop_bin
        The end of the last copy, exclusive.
    epsilon : () float32
        Added to the magnitudes, so that digital silence gives a zero excitation.

    Returns
    -------
    (frame, 161) complex64
        Wideband spectra with unit magnitude in bins ``[source_bins.stop, stop_bin)``, and zero elsewhere.
    """
    whitened = spectrum[:, source_bins] * np.reciprocal(magnitudes[:, source_bins] + epsilon)
    excitation = np.zeros((len(spectrum), WIDE_BIN_COUNT), np.complex64)
    width = whitened.shape[1]
    start = source_bins.stop
    while start + width <= stop_bin:
        excitation[:, start : start + width] = whitened
        start += width
    if start < stop_bin:
        excitation[:, start:stop_bin] = whitened[:, : stop_bin - start]
    return excitation


def regenerate_harmonics(spectrum: Array, bin_count: int) -> Array:
    """Regenerate the fundamental and the lowest harmonics from the Hilbert envelope of `VOICE_BINS`.

    Parameters
    ----------
    spectrum : (frame, 81) complex64
        Narrowband spectra under a periodic Hann window.
    bin_count
        The number of bins to regenerate, from 0 Hz up.

    Returns
    -------
    (frame, 2 * bin_count) float32
        The envelope's spectrum, not normalized, as interleaved real and imaginary parts: view it as complex64.
    """
    envelope = np.abs(spectrum[:, VOICE_BINS].dot(_TO_ANALYTIC_SIGNAL))
    return envelope.dot(_make_envelope_transform(bin_count))


@cache
def make_noise_spectra() -> Array:
    """Return one period of the STFT of a fixed white noise, under the periodic Hann window.

    The samples come from SHAKE-128, whose output, unlike that of NumPy's generators, is the same in every version.

    Returns
    -------
    (NOISE_PERIOD_FRAMES, 161) complex64
        At unit mean power. Consecutive frames overlap by half, and the first follows the last.
    """
    random_bytes = hashlib.shake_128(NOISE_SEED).digest(NOISE_PERIOD_FRAMES * WIDE_HOP)
    hops = np.frombuffer(random_bytes, np.int8).reshape(NOISE_PERIOD_FRAMES, WIDE_HOP).astype(np.float32)
    frames = np.hstack([hops, np.roll(hops, -1, axis=0)])
    window = make_hann_window(2 * WIDE_HOP)
    return np.fft.rfft(frames * (window / (np.linalg.norm(window) * hops.std())))


@cache
def _make_envelope_transform(bin_count: int) -> Array:
    """Return the real ``(sample, 2 * bin_count)`` matrix that removes an envelope's mean and takes its DFT.

    The envelope of a stationary frame has the shape of the window, so the mean is subtracted in that shape.
    """
    windowed_mean = make_hann_window(ENVELOPE_SAMPLES) / (ENVELOPE_SAMPLES / 2)
    transform = np.fft.rfft(np.eye(ENVELOPE_SAMPLES) - windowed_mean)[:, :bin_count]
    return transform.astype(np.complex64, order="C").view(np.float32)  # a real product is faster than a complex one
