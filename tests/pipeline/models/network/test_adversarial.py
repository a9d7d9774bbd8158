from functools import partial

import numpy as np
import pytest

from highband.pipeline.dsp.filters import apply_filter, design_filter

jax = pytest.importorskip("jax")
adversarial = pytest.importorskip("highband.pipeline.models.network.loss.adversarial")
spectral = pytest.importorskip("highband.pipeline.models.network.loss.spectral")

DISCRIMINATORS = adversarial.initialize_discriminators(8, np.random.default_rng(0))
NOISE = np.random.default_rng(1).normal(0, 0.05, 15_360).astype(np.float32)
compute_losses = jax.jit(partial(adversarial.compute_losses, min_hz=3400))


def scale_band(low_hz, high_hz, gain_db):
    response = ((low_hz - 100, 0), (low_hz, gain_db), (high_hz, gain_db), (high_hz + 100, 0))
    return apply_filter(NOISE, design_filter(response))[None]


def test_only_the_generated_band_is_judged():
    passband_change, highband_change = (
        compute_losses(DISCRIMINATORS, NOISE[None], degraded, NOISE[None])["feature_matching"]
        for degraded in (scale_band(500, 2000, -20), scale_band(4500, 6000, -20))
    )
    assert highband_change > 0.1 > 10 * passband_change


def test_highband_level_is_not_judged():
    fade = tuple(zip(adversarial.LEVEL_FADE_HZ, (0, -6), strict=True))
    duller = apply_filter(NOISE, design_filter(fade))[None]
    assert compute_losses(DISCRIMINATORS, NOISE[None], duller, NOISE[None])["feature_matching"] < 0.02


def test_discriminators_learn_to_separate_signals():
    def compute_loss(layers):
        return compute_losses(layers, NOISE[None], scale_band(4500, 6000, -30), NOISE[None])["discriminator"]

    layers, compute_gradients = DISCRIMINATORS, jax.jit(jax.value_and_grad(compute_loss))
    for _ in range(60):
        loss, gradients = compute_gradients(layers)
        layers = jax.tree.map(lambda weight, gradient: weight - 0.03 * gradient, layers, gradients)
    assert loss < 0.3  # chance is 0.5


def test_tone_distortion_counts_only_tones(wide):
    tone = (0.1 * np.sin(2 * np.pi * 350 / 16000 * np.arange(len(NOISE)))).astype(np.float32)
    references = np.stack([tone, wide[16_000 : 16_000 + len(NOISE)]])
    distortions_db = spectral.compute_tone_distortion(references, 1.1 * references, references)
    np.testing.assert_allclose(distortions_db, [spectral.MAX_TONE_SNR_DB - 20, 0], atol=0.1)
