import numpy as np
import pytest

from highband.pipeline.frontends.mfcc import MfccFrontEnd
from highband.pipeline.information.quantization import Codebook
from highband.pipeline.information.spaces import LSF_UNIT_DB, MFCC_UNIT_DB, FeatureSpace, build_distortion_function
from highband.pipeline.memory import Frames


def build_mfcc_frames(targets):
    return {MfccFrontEnd(): Frames(np.zeros((len(targets), 10)), targets, np.array([len(targets)]))}


def test_marginalized_space_uses_static_entropy():
    space = FeatureSpace("mfcc", 8, 2, 6, 2, 7, span=8)
    assert space.to_entropy_space() == FeatureSpace("mfcc", 10, 0, 6, 2, 7, span=8)
    assert space._replace(is_marginalized=True).to_entropy_space() == FeatureSpace("mfcc", 10, 0, 6, 0, 7)


def test_unit_distortions_match_equations_3_21_and_4_25():
    assert pytest.approx((1 / 0.707, 1 / 0.462), abs=0.01) == (LSF_UNIT_DB, MFCC_UNIT_DB)


def test_distortion_uses_reference_space():
    """A codebook that reproduces the first four cepstra exactly still has an error in the seventh."""
    targets = np.zeros((2, 8), np.float32)
    targets[:, 6] = [-1, 1]  # mfcc_6
    frames = build_mfcc_frames(targets)
    space = FeatureSpace("mfcc", 10, 0, 4, 0, 7)
    assert not space.extract_high_vectors(frames).any()
    codebook = Codebook(np.zeros((1, 4)), np.zeros(2, np.int32))
    assert build_distortion_function(space, frames)(codebook) == pytest.approx(10 / np.log(10) / np.sqrt(7))


def test_energy_is_first_static_and_first_delta():
    targets = np.zeros((9, 8), np.float32)
    targets[:, -1] = 2 * np.arange(9)
    vectors = FeatureSpace("mfcc", 9, 1, 7, 1, 7, span=2).extract_high_vectors(build_mfcc_frames(targets))
    assert vectors[4] == pytest.approx([8, 0, 0, 0, 0, 0, 0, 2])
