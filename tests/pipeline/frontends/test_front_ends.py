import numpy as np
import pytest
from scipy import signal

from highband.pipeline.dsp.filters import design_filter
from highband.pipeline.frontends import dual_mode
from highband.pipeline.frontends.bands import BandsFrontEnd
from highband.pipeline.frontends.lsf import LsfFrontEnd
from highband.pipeline.frontends.mfcc import MfccFrontEnd
from highband.pipeline.simulation import responses


def test_equalizers_invert_g712():
    equalizer = design_filter(dual_mode.MIDBAND_EQUALIZER, dual_mode.LOWBAND_EQUALIZER)
    taps = np.convolve(design_filter(responses.G712), equalizer)
    _, response = signal.freqz(taps, worN=[130, 200, 1000, 3500, 3700, 3780], fs=16000)
    assert np.abs(20 * np.log10(np.abs(response))).max() < 1


@pytest.mark.parametrize("front_end", [BandsFrontEnd(), LsfFrontEnd(), MfccFrontEnd(narrow=6, high=4)])
def test_array_shapes_match_columns(wide, narrow, front_end):
    features, analysis = front_end.analyse_utterance(narrow[:8000])
    targets = front_end.targets(wide[:16_000], analysis)
    assert features.shape == (101, len(front_end.feature_columns))
    assert targets.shape == (101, len(front_end.target_columns))
    assert front_end.column_counts == (features.shape[1], targets.shape[1])


@pytest.mark.parametrize("front_end_class", [LsfFrontEnd, MfccFrontEnd])
@pytest.mark.parametrize("gain", ["ratio", "log_ratio", "log_energy"])
def test_true_targets_restore_highband_power(wide, narrow, front_end_class, gain):
    front_end = front_end_class(gain=gain)
    _, analysis = front_end.analyse_utterance(narrow[:16_000])
    envelopes = front_end.compute_envelopes(analysis, front_end.targets(wide[:32_000], analysis))
    ratios = envelopes.mean(axis=1) / dual_mode.compute_highband_power(wide[:32_000]).mean(axis=1)
    assert np.median(np.abs(10 * np.log10(ratios))) < 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"narrow": 1}, "`narrow` must be from 2 to 20, got 1"),
        ({"high": 21}, "`high` must be from 2 to 20, got 21"),
        ({"high": 8}, r"`high_filters` must be from `high` \(8\) to 30, got 7"),
        ({"narrow_filters": 31}, r"`narrow_filters` must be from `narrow` \(10\) to 30, got 31"),
    ],
)
def test_invalid_count_is_reported(settings, message):
    with pytest.raises(ValueError, match=message):
        MfccFrontEnd(**settings)
