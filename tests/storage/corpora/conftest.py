import numpy as np
import pytest

from tests.storage.corpora.support import RAMP
from tests.support import save_audio


@pytest.fixture
def directory(tmp_path):
    """A directory with ``audio/a.wav`` and the stereo ``audio/b.sph``."""
    save_audio(tmp_path / "audio" / "a.wav", RAMP)
    save_audio(tmp_path / "audio" / "b.sph", np.column_stack([RAMP, -RAMP]), format="NIST")
    return tmp_path
