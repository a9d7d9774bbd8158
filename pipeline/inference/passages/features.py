"""Per-frame features of 16 kHz audio that show whether its highband is real.

Band levels reveal a telephone channel's cutoff and a codec's flat noise floor. Two more features identify artefacts
above 4 kHz that are as loud as speech. A poor resampler leaves a mirror image of the narrowband, which preserves the
original's phases. Pops, clipping and packet boundaries leave clicks, whose energy is concentrated in a few samples.
"""

import numpy as np

from highband.pipeline.dsp.filterbanks import make_averaging_matrix
from highband.pipeline.dsp.frames import WIDE_RATE, compute_power, compute_spectra, view_frames
from highband.pipeline.dsp.windows import make_blackman_window
from highband.pipeline.typing import Array

HOP = 320  # samples: frame t describes samples t * HOP up to (t + 1) * HOP
FRAME_LENGTH = 512  # samples in its analysis window, which is centred on those
MARGIN = (FRAME_LENGTH - HOP) // 2
BIN_HZ = WIDE_RATE / FRAME_LENGTH

# The bands are narrowest around telephone cutoffs.
EDGES_HZ = np.array([
    62.5, 125, 187.5, 312.5, 500, 1000, 1500, 2000, 2500, 2750, 3000, 3125, 3250, 3375, 3500, 3625, 3750,
    3875, 4000, 4125, 4250, 4500, 4750, 5000, 5500, 6000, 6500, 7000, 7500, 8000,
])  # fmt: skip
PASSBAND_HZ = (312.5, 3000)
MIRRORED_EDGES_HZ = (250, 1000, 2000, 3000, 3875)  # bands that are compared with their images about 4 kHz
CLICK_BAND_HZ = (5000, 7000)  # above the images of a typical resampler, and below the cutoff of a wideband codec
FLATNESS_EDGES_HZ = (4000, 5500, 7500)

FLOOR_DB = -130  # per bin, as a white noise level: 30 dB below 16-bit quantization noise
RELATIVE_FLOOR_DB = -75  # relative to the passband; anything lower is treated alike, whatever its origin
NEAR_PEAK_FRACTION = 0.97  # clipping leaves many samples above this fraction of a frame's peak


def _convert_to_bins(edges_hz: Array | tuple[float, ...]) -> list[int]:
    return [round(edge / BIN_HZ) for edge in edges_hz]


_WINDOW = make_blackman_window(FRAME_LENGTH).copy()  # its leakage is far below a telephone channel's stopband
_WINDOW /= np.linalg.norm(_WINDOW)
_FLOOR = np.float32(10 ** (FLOOR_DB / 10))
_RELATIVE_FLOOR = np.float32(10 ** (RELATIVE_FLOOR_DB / 10))
_BIN_COUNT = FRAME_LENGTH // 2 + 1
_NARROW_BIN_COUNT = FRAME_LENGTH // 4
_BAND_MEANS = make_averaging_matrix(_convert_to_bins(EDGES_HZ), _BIN_COUNT)
_PASSBAND_MEAN = make_averaging_matrix(_convert_to_bins(PASSBAND_HZ), _BIN_COUNT)
_FLATNESS_MEANS = make_averaging_matrix(_convert_to_bins(FLATNESS_EDGES_HZ), _BIN_COUNT)
_MIRRORED_MEANS = make_averaging_matrix(_convert_to_bins(MIRRORED_EDGES_HZ), _NARROW_BIN_COUNT)

# Maps the click band's bins to its complex envelope over the frame's hop, and divides out the window.
_CLICK_BINS = slice(*_convert_to_bins(CLICK_BAND_HZ))
_CLICK_WIDTH = _CLICK_BINS.stop - _CLICK_BINS.start
_CLICK_TIMES = np.arange(MARGIN, FRAME_LENGTH - MARGIN, FRAME_LENGTH // _CLICK_WIDTH)
_CLICK_PHASORS = np.exp(2j * np.pi * np.outer(np.arange(_CLICK_WIDTH), _CLICK_TIMES) / FRAME_LENGTH)
_ENVELOPE_MATRIX = (np.hanning(_CLICK_WIDTH)[:, None] * _CLICK_PHASORS / _WINDOW[_CLICK_TIMES] / FRAME_LENGTH).astype(
    np.complex64
)
_ENVELOPE_GAIN = np.square(np.abs(_ENVELOPE_MATRIX)).sum(axis=0).mean()  # envelope power per unit of bin power


def compute_features(frames: Array) -> Array:
    """Return ``(frame, feature)`` features of ``(frame, FRAME_LENGTH)`` `frames`. Levels are natural logs of power."""
    spectrum = compute_spectra(frames * _WINDOW)
    power = compute_power(spectrum)
    passband_power = power @ _PASSBAND_MEAN + _FLOOR
    floor = _RELATIVE_FLOOR * passband_power + _FLOOR
    power += floor
    levels = np.log(power @ _BAND_MEANS)
    frame_level = np.log(passband_power)
    features = [
        frame_level,
        levels - frame_level,
        np.log(power) @ _FLATNESS_MEANS - np.log(power @ _FLATNESS_MEANS),
        _compute_mirror_coherence(spectrum, np.sqrt(power)),
        *_compute_click_features(spectrum, frame_level, floor),
        *_compute_peak_features(frames[:, MARGIN:-MARGIN]),
    ]
    return np.concatenate(features, axis=1, dtype=np.float32)


def is_silent(features: Array) -> Array:
    """Return whether each frame of ``(frame, feature)`` `features` is digital silence."""
    return features[:, 0] < np.log(2 * _FLOOR)


def _compute_mirror_coherence(spectrum: Array, magnitudes: Array) -> Array:
    """Return the ``(frame, band)`` phase coherence, from 0 to 1, between the bins at f and at 8 kHz - f."""
    originals = np.s_[:, :_NARROW_BIN_COUNT]
    images = np.s_[:, :_NARROW_BIN_COUNT:-1]
    products = spectrum[originals] * spectrum[images]  # an image is the conjugate of its original
    products *= 1 / (magnitudes[originals] * magnitudes[images])
    return np.abs(products @ _MIRRORED_MEANS)


def _compute_click_features(spectrum: Array, frame_level: Array, floor: Array) -> tuple[Array, Array]:
    """Return two ``(frame, 1)`` features of the click band's power envelope.

    They are its mean log relative to `frame_level`, and the log ratio of its arithmetic to its geometric mean.
    """
    envelope = np.square(np.abs(spectrum[:, _CLICK_BINS] @ _ENVELOPE_MATRIX)) + floor * _ENVELOPE_GAIN
    mean_log = np.log(envelope).mean(axis=1, keepdims=True)
    return mean_log - frame_level, np.log(envelope.mean(axis=1, keepdims=True)) - mean_log


def _compute_peak_features(samples: Array) -> tuple[Array, Array]:
    """Return the peak level of each row of `samples` and the log count of samples near it, each ``(frame, 1)``."""
    magnitudes = np.abs(samples)
    peak = magnitudes.max(axis=1, keepdims=True)
    is_near_peak = magnitudes > NEAR_PEAK_FRACTION * peak
    near_peak_count = np.add.reduce(is_near_peak.view(np.uint8), axis=1, keepdims=True, dtype=np.uint16)
    return np.log(np.square(peak) + _FLOOR), np.log1p(near_peak_count, dtype=np.float32)


class PassageFeatureExtractor:
    """Splits one 16 kHz stream into frames, and computes their features."""

    def __init__(self) -> None:
        self._buffer = np.zeros(MARGIN, np.float32)

    def __call__(self, wide: Array, last: bool) -> Array:
        """Return the features of the frames that `wide` completes. The `last` block is zero-padded to a full hop."""
        buffered = np.concatenate([self._buffer, wide], dtype=np.float32)
        if last:
            hop_padding = -(len(buffered) - MARGIN) % HOP
            buffered = np.pad(buffered, (0, hop_padding + MARGIN))
        frame_count = max(len(buffered) - 2 * MARGIN, 0) // HOP
        self._buffer = buffered[frame_count * HOP :]
        return compute_features(view_frames(buffered, frame_count, FRAME_LENGTH, HOP))
