import io

import numpy as np
import pytest
import soundfile
from scipy import signal

from highband.pipeline.simulation.codecs import FFMPEG_CODECS, MAX_AMPLITUDE, WAV_SUBTYPES, apply_codec


@pytest.mark.parametrize(("codec", "subtype"), [("none", "PCM_16"), ("ulaw", "ULAW"), ("alaw", "ALAW")])
def test_memoryless_codec_matches_libsndfile(codec, subtype):
    samples = np.r_[0, 2, -2, np.random.default_rng(0).laplace(scale=0.1, size=20_000)].astype(np.float32)
    soundfile.write(file := io.BytesIO(), np.clip(samples, -MAX_AMPLITUDE, MAX_AMPLITUDE), 8000, subtype, format="WAV")
    file.seek(0)
    expected, _ = soundfile.read(file, len(samples), dtype="float32")
    np.testing.assert_array_equal(apply_codec(samples, codec), expected, strict=True)


@pytest.mark.parametrize("codec", [*WAV_SUBTYPES, *FFMPEG_CODECS])
def test_codec_keeps_length_and_alignment(narrow, codec):
    samples = narrow[:24_001] / 2
    decoded = apply_codec(samples, codec)
    assert (decoded.shape, decoded.dtype) == (samples.shape, np.float32)
    assert abs(signal.correlate(decoded, samples).argmax() - (len(samples) - 1)) <= 1
