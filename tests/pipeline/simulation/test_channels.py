import numpy as np
import pytest
from scipy import signal

from highband.pipeline.simulation import augmentation
from highband.pipeline.simulation.channels import (
    TARGET_RMS,
    AugmentedChannel,
    FixedChannel,
    RandomChannel,
    upsample_narrowband,
)


@pytest.fixture(params=[None, "NOISE", "NON_SPEECH", "BACKGROUND", "LOSSY_NETWORK"])
def forced_augmentation(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(augmentation, f"{request.param}_PROBABILITY", 1)


@pytest.mark.usefixtures("forced_augmentation")
@pytest.mark.parametrize("telephone_channel", [FixedChannel("gsm"), RandomChannel(), AugmentedChannel()])
def test_training_pair_is_aligned_and_reproducible(wide, telephone_channel):
    pair, repeated = (telephone_channel.transmit(wide[:24_001], np.random.default_rng(0)) for _ in range(2))
    np.testing.assert_equal(repeated, pair)
    narrowband, target = pair
    assert len(narrowband) == (len(target) + 1) // 2
    assert narrowband.dtype == target.dtype == np.float32
    correlation = signal.correlate(upsample_narrowband(narrowband)[: len(target)], target)
    assert abs(correlation.argmax() - (len(target) - 1)) <= 1


@pytest.mark.parametrize("gain", [1e-3, 1])
def test_augmented_channel_normalizes_level(wide, gain):
    _, target = AugmentedChannel().transmit(gain * wide[:24_000], np.random.default_rng(0))
    assert target.std() == pytest.approx(TARGET_RMS, rel=1e-4)
