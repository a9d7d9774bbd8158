"""Linear-phase FIR filters at 16 kHz: design, polyphase interpolation, and filtering of signals and streams."""

import math
from functools import cache

import numpy as np

from highband.pipeline.dsp.frames import DB_PER_LOG_POWER, WIDE_RATE, view_frames
from highband.pipeline.typing import Array

type MagnitudeResponse = tuple[tuple[float, float], ...]
"""(Hz, dB) breakpoints by increasing frequency, interpolated linearly and held constant beyond both ends."""

LOWPASS: MagnitudeResponse = ((3900, 0), (3920, -6), (3921, -120))

DESIGN_FFT_SIZE = 8192
KAISER_BETA = 8  # about 80 dB of stopband attenuation
FFT_SIZE_PER_TAP = 4  # overlap-save is fastest with an FFT of about this multiple of the filter length

_DESIGN_FREQUENCIES_HZ = np.fft.rfftfreq(DESIGN_FFT_SIZE, 1 / WIDE_RATE)
_make_kaiser_window = cache(np.kaiser)


def design_filter(*responses: MagnitudeResponse, tap_count: int = 511) -> Array:
    """Design a linear-phase filter by frequency sampling and a Kaiser window.

    Parameters
    ----------
    *responses
        The filter approximates their cascade.
    tap_count
        An odd number.

    Returns
    -------
    (tap_count,) float32
    """
    gains_db = np.zeros(len(_DESIGN_FREQUENCIES_HZ))
    for response in responses:
        breakpoints_hz, breakpoints_db = np.transpose(response)
        gains_db += np.interp(_DESIGN_FREQUENCIES_HZ, breakpoints_hz, breakpoints_db)
    zero_phase_taps = np.fft.irfft(np.exp(gains_db / (2 * DB_PER_LOG_POWER)))
    centred_taps = zero_phase_taps[np.arange(tap_count) - tap_count // 2]
    return (centred_taps * _make_kaiser_window(tap_count, KAISER_BETA)).astype(np.float32)


def apply_filter(samples: Array, taps: Array) -> Array:
    """Convolve the complete ``(sample,)`` signal `samples` with `taps`, keeping its length and removing the delay."""
    (output,) = FirFilterbank(taps)(samples, last=True)
    return output


def insert_zeros(narrowband: Array) -> Array:
    """Upsample `narrowband` by 2 with zero insertion, scaled for a unit-gain interpolation filter (section 3.2.1)."""
    expanded = np.zeros(2 * len(narrowband), np.float32)
    expanded[::2] = 2 * narrowband
    return expanded


def split_polyphase(taps: Array) -> tuple[Array, Array]:
    """Decompose an interpolation filter into two 8 kHz filters, which avoids the multiplications by zero.

    Parameters
    ----------
    taps : (4n - 1,)

    Returns
    -------
    even_taps, odd_taps : (2n + 1,)
        Applied to a signal x, they give the even and the odd samples of ``apply_filter(insert_zeros(x), taps)``.
    """
    return 2 * np.pad(taps[1::2], 1), 2 * np.pad(taps[0::2], (0, 1))


def interleave_phases(even_samples: Array, odd_samples: Array) -> Array:
    """Return the float32 signal whose polyphase components are `even_samples` and `odd_samples`."""
    samples = np.empty(2 * len(even_samples), np.float32)
    samples[0::2] = even_samples
    samples[1::2] = odd_samples
    return samples


class FirFilterbank:
    """Applies `filters`, the taps of FIR filters of one odd length, to one stream by overlap-save.

    Output sample n is aligned with input sample n, so it needs half a filter length of lookahead.
    """

    def __init__(self, *filters: Array) -> None:
        self._overlap = len(filters[0]) - 1
        self._fft_size = 2 ** math.ceil(math.log2(FFT_SIZE_PER_TAP * self._overlap))
        self._hop = self._fft_size - self._overlap
        self._responses = np.fft.rfft(np.stack(filters), self._fft_size)[:, None] * self._fft_size
        self._buffer = np.zeros(self._overlap // 2, np.float32)

    def __call__(self, samples: Array, *, last: bool = False) -> Array:
        """Return the ``(filter, sample)`` output that the next `samples` complete. `last` flushes the filters."""
        input_length = len(self._buffer) + len(samples)
        output_length = max(input_length - (self._overlap // 2 if last else self._overlap), 0)
        zeros = np.zeros(-output_length % self._hop + self._overlap, np.float32)
        buffered = np.concatenate([self._buffer, samples, zeros], dtype=np.float32)
        self._buffer = buffered[output_length:input_length]

        segments = view_frames(buffered, math.ceil(output_length / self._hop), self._fft_size, self._hop)
        circular = np.fft.irfft(np.fft.rfft(segments, norm="forward") * self._responses)  # `norm` keeps float32
        linear = circular[:, :, self._overlap :]
        return linear.reshape(len(linear), -1)[:, :output_length]
