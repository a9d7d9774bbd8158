"""Each term of the network's loss, against the evaluation score that it approximates."""

import msgspec
import numpy as np
import pandas as pd
import pytest

import highband
from highband.pipeline.dsp.filters import apply_filter, design_filter
from highband.pipeline.metrics import perceptual, spectral
from highband.pipeline.network_config import LossWeights
from highband.pipeline.simulation.channels import simulate_channel, upsample_narrowband

jax = pytest.importorskip("jax")
loss = pytest.importorskip("highband.pipeline.models.network.loss")

SEGMENT_SAMPLES = 7 * 5120
CONDITIONS = ("phone", "gsm", "narrow", "lowpass")


@pytest.fixture(scope="module")
def signals(wide):
    """References, outputs and baselines, lowpassed at the loss's cutoff. Outputs alternate: upsampled, extended."""
    cutoff_hz = loss.spectrograms.CUTOFF_HZ
    taps = design_filter(((cutoff_hz - 100, 0), (cutoff_hz, -120)))
    triples = []
    for reference in (wide[:SEGMENT_SAMPLES] / 2, wide[-SEGMENT_SAMPLES:] / 2):
        for condition in CONDITIONS:
            narrowband = simulate_channel(reference, condition)
            baseline = upsample_narrowband(narrowband)
            triples += [(reference, output, baseline) for output in (baseline, highband.extend(narrowband))]
    return np.apply_along_axis(apply_filter, -1, np.swapaxes(triples, 0, 1), taps)


@pytest.fixture(scope="module")
def quantized_pairs(signals):
    """Each reference with its output, rounded to 16 bits."""
    return list(zip(*np.round(signals[:2] * 2**15) / 2**15, strict=True))


@pytest.fixture(scope="module")
def terms(signals):
    loss_scores = jax.jit(loss.compute_scores)(*signals)
    return jax.device_get(loss_scores | {"pesq": loss.pesq.convert_to_mos(loss_scores["pesq"])})


@pytest.mark.parametrize(("name", "tolerance"), [("pesq", 0.08), ("visqol", 0.2), ("estoi", 0.02)])
def test_perceptual_term_matches_reference_implementation(quantized_pairs, terms, name, tolerance):
    expected = [perceptual.SCORES[name](*pair) for pair in quantized_pairs]
    assert np.abs(terms[name] - expected).mean() < tolerance
    assert np.corrcoef(terms[name], expected)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("name", "relative_tolerance"), [("lsd", 0.08), ("envelope_db", 0.04), ("join_db", 0.04), ("hiss_db", 0.4)]
)
def test_spectral_term_matches_score(quantized_pairs, terms, name, relative_tolerance):
    """`hiss_db` is a mean over few frames, so its tolerance is larger."""
    expected = pd.DataFrame([spectral.compute_scores(*pair) for pair in quantized_pairs])[name]
    assert np.abs(terms[name] - expected).mean() < relative_tolerance * expected.mean()
    assert np.corrcoef(terms[name], expected)[0, 1] > 0.95


def test_passband_snr_term_matches_limited_score(quantized_pairs, terms):
    snrs_db = np.array([spectral.compute_scores(*pair)["kept_db"] for pair in quantized_pairs])
    expected = -10 * np.log10(10 ** (-snrs_db / 10) + 10 ** (-loss.spectral.MAX_PASSBAND_SNR_DB / 10))
    np.testing.assert_allclose(terms["kept_db"], expected, atol=2)


def test_extension_lowers_fricative_term(terms):
    baseline_terms, extended_terms = terms["fricative_db"].reshape(-1, 2).T
    assert extended_terms.sum() < baseline_terms.sum() / 2


def test_degradation_is_hinge_against_baseline(signals):
    references, _, baselines = signals
    noisy = baselines + np.random.default_rng(0).normal(0, 0.02, baselines.shape).astype(np.float32)
    compute_scores = jax.jit(loss.compute_scores)
    unchanged, worse, ideal = (
        compute_scores(references, output, baselines) for output in (baselines, noisy, references)
    )
    for name, margin in (("pesq", loss.objective.PESQ_MARGIN), ("estoi", 0)):
        np.testing.assert_allclose(worse[f"{name}_degradation"], unchanged[name] - worse[name] + margin, atol=1e-4)
        assert not ideal[f"{name}_degradation"].any()


def test_each_improvement_lowers_loss_by_its_weight():
    higher_is_better = {"pesq", "visqol", "estoi", "kept_db"}
    weights = msgspec.structs.asdict(LossWeights())
    initial = dict.fromkeys(weights, np.float32([0.5, 0.7]))
    for name, weight in weights.items():
        improved = initial | {name: initial[name] + (0.1 if name in higher_is_better else -0.1)}
        decrease = loss.combine_scores(initial, weights) - loss.combine_scores(improved, weights)
        assert decrease == pytest.approx(0.1 * weight, abs=1e-4)
