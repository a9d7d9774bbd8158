"""The examples of docs/python.md run, with their assertions."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import soxr

from tests.support import save_audio

PAGE = Path(__file__).parents[2] / "docs" / "python.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
LIBRARIES = ("datasets", "lhotse")


@pytest.fixture
def recordings(wide, narrow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_audio(tmp_path / "call.wav", narrow[:16000])
    interview = np.r_[soxr.resample(wide[:32000], 16000, 48000), soxr.resample(narrow[16000:32000], 8000, 48000)]
    save_audio(tmp_path / "interview.wav", np.c_[interview, interview / 2], 48000)


def test_core_examples(recordings):
    examples = [example for example in EXAMPLES if not any(library in example for library in LIBRARIES)]
    assert len(examples) == len(EXAMPLES) - len(LIBRARIES) > 0
    exec("\n".join(examples), {})


@pytest.mark.interop
@pytest.mark.parametrize("library", LIBRARIES)
def test_data_loader_example(recordings, library):
    if find_spec(library) is None:
        pytest.skip(f"needs {library}, from the dependency group interop")
    (example,) = (example for example in EXAMPLES if f"import {library}" in example)
    subprocess.run([sys.executable, "-c", EXAMPLES[0] + example], check=True)
