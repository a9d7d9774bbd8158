"""Approval of a cluster file that the user did not name."""

import pytest

from highband import HighbandError
from highband.workflows import approve
from highband.workflows.cluster import approval

SLURM_YAML = "class: dask_jobqueue.SLURMCluster\narguments: {cores: 2}\n"


@pytest.mark.parametrize(
    "content",
    [
        SLURM_YAML,
        "address: tcp://127.0.0.1:1",
        "scheduler_file: dask.json",
        "arguments: {preload: [setup.py]}",
        "arguments: {host: 0.0.0.0}",
        "arguments: {n_workers: 100000}",
    ],
)
def test_unsafe_default_file_needs_approval(cluster_file, content):
    cluster_file.write_text(content)
    with pytest.raises(HighbandError, match="highband approve"):
        approval.select_cluster_config(None)
    expected_config = approval.select_cluster_config(cluster_file)
    approve()
    assert approval.select_cluster_config(None) == expected_config


def test_editing_or_moving_file_revokes_approval(cluster_file, monkeypatch):
    cluster_file.write_text(SLURM_YAML)
    approve()
    cluster_file.write_text(SLURM_YAML.replace("cores: 2", "job_script_prologue: [date]"))
    with pytest.raises(HighbandError, match="not approved"):
        approval.select_cluster_config(None)
    (cluster_file.parent / "other").mkdir()
    (cluster_file.parent / "other" / cluster_file.name).write_text(SLURM_YAML)
    monkeypatch.chdir("other")
    with pytest.raises(HighbandError, match="not approved"):
        approval.select_cluster_config(None)


def test_local_cluster_size_needs_no_approval(cluster_file):
    assert approval.is_default_cluster()
    cluster_file.write_text("class: distributed.LocalCluster")
    assert approval.is_default_cluster()
    cluster_file.write_text("workers: 1\narguments: {memory_limit: 2GB}")
    assert approval.select_cluster_config(None).settings.workers == 1
    assert not approval.is_default_cluster()
