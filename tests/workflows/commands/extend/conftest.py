import pytest

from highband.workflows.commands.extend import batch


@pytest.fixture
def call(narrow):
    return narrow[:12000]


@pytest.fixture
def in_process(monkeypatch):
    """Runs small batches in this process, which is faster than starting a subprocess, and can be patched."""
    monkeypatch.setattr(batch, "run_in_subprocess", lambda url, function, *arguments: function(*arguments))
    monkeypatch.setattr(batch, "start_subprocess", lambda function, *arguments: None)
