from highband.storage import outputs
from highband.storage.outputs import manifests, scratch


def test_cleanup_keeps_foreign_files_and_link_targets(tmp_path):
    work_directory = tmp_path / "work"
    for path in (work_directory / "old" / "0.npz", tmp_path / "elsewhere" / "0.npz"):
        scratch.write_arrays(str(path), {"a": [1]})
    (work_directory / "1.npz").write_text("foreign")
    (work_directory / "link").symlink_to(tmp_path / "elsewhere")
    outputs.remove_scratch_files(str(work_directory))
    assert sorted(path.name for path in work_directory.iterdir()) == ["1.npz", "link"]
    assert (tmp_path / "elsewhere" / "0.npz").exists()


def test_manifest_cannot_claim_outside_files(tmp_path):
    (tmp_path / "foreign").write_text("foreign")
    names = ["../foreign", str(tmp_path / "foreign"), "link/foreign"]
    manifests.write_manifest(str(tmp_path / "model"), "model", names)
    (tmp_path / "model" / "link").symlink_to(tmp_path)
    manifests.remove_group(str(tmp_path / "model"))
    assert (tmp_path / "foreign").exists()
