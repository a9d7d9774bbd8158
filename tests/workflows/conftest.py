"""Fixtures for tests of workflow files."""

import json
import shutil

import pytest

from tests.support import SPEECH


@pytest.fixture
def workflow_writer(tmp_path, monkeypatch):
    """A function that writes a workflow of the given steps, in a working directory with corpora `train` and `test`."""
    monkeypatch.chdir(tmp_path)
    for split, file_count in (("train", 6), ("test", 2)):
        (tmp_path / split).mkdir()
        for file in sorted((SPEECH / split).iterdir())[:file_count]:
            shutil.copy(file, tmp_path / split)

    def write_workflow(*steps, **keys):
        (tmp_path / "flow.yaml").write_text(json.dumps({"steps": steps} | keys))
        return tmp_path / "flow.yaml"

    return write_workflow
