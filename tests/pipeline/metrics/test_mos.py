import numpy as np
import pytest

from highband.pipeline.metrics import mos

pytestmark = pytest.mark.interop
distillmos = pytest.importorskip("distillmos")
torch = pytest.importorskip("torch")


def predict_with_package(samples):
    with torch.no_grad():
        return distillmos.ConvTransformerSQAModel().eval()(torch.tensor(samples[None], dtype=torch.float32)).item()


@pytest.mark.parametrize("seconds", [0.5, 9])
def test_score_equals_distillmos(seconds, wide):
    samples = np.resize(wide, int(seconds * 16000))
    assert mos.predict_mos(samples) == pytest.approx(predict_with_package(samples), abs=1e-4)


def test_four_windows_cover_longest_segment(monkeypatch):
    windows = []
    monkeypatch.setattr(mos, "_load_predictor", lambda: lambda window: windows.append(window) or torch.ones(1))
    mos.predict_mos(np.arange(20 * 16000))
    assert [window.shape for window in windows] == [(1, distillmos.sqa.SEQ_LEN)] * 4
    assert len(np.unique(windows)) == 20 * 16000


def test_predictor_loads_once_and_silently(wide, capfd):
    mos._load_predictor.cache_clear()
    assert mos.predict_mos(wide[:16000]) == mos.predict_mos(wide[:16000])
    assert mos._load_predictor.cache_info().misses == 1
    assert torch.get_num_threads() == 1
    assert capfd.readouterr().out == ""
