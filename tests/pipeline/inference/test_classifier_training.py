import numpy as np

from highband.pipeline.inference.passages.classifier import ClassifierWeights, FrameClassifier, load_bundled_weights
from tests.support import SPEECH
lazy from corpus import train_passage_classifier as trainer


def test_trainer_writes_weights_that_inference_reproduces(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "RECORDING_COUNT", 4)
    monkeypatch.setattr(trainer, "STEP_COUNT", 40)
    monkeypatch.setattr(trainer, "OUTPUT_PATH", tmp_path / "classifier.npz")
    np.savez(tmp_path / "initial.npz", **load_bundled_weights()._asdict())
    trainer.main([str(SPEECH / "train"), "--from", str(tmp_path / "initial.npz")])
    with np.load(tmp_path / "classifier.npz") as arrays:
        weights = ClassifierWeights(**arrays)
    assert [array.shape for array in weights] == [array.shape for array in load_bundled_weights()]
    features = np.random.default_rng(0).normal(size=(90, len(weights.input_kernel))).astype(np.float32)
    expected = trainer.compute_log_odds(weights, features[None], np.ones((1, 90, 1)))[0]
    np.testing.assert_allclose(FrameClassifier(weights)(features, last=True), expected, rtol=1e-3, atol=1e-3)
