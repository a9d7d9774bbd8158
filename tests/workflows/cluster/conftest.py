import pytest


@pytest.fixture
def cluster_file(tmp_path, monkeypatch):
    """The path of `cluster.yaml` in the working directory of a user who has approved nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "cluster.yaml"
