import pytest

from highband.storage import paths
from highband.storage.outputs import OutputStatus, OverwriteError, Provenance, check_output, is_occupied

EXPECTED = Provenance("location", "content", "key")


@pytest.mark.parametrize(
    ("recorded", "is_intact", "status"),
    [
        (EXPECTED, True, OutputStatus.CURRENT),
        (Provenance("moved", "content", "key"), True, OutputStatus.CURRENT),
        (Provenance("location", "edited", "key"), True, OutputStatus.STALE),
        (Provenance("location", "content", "old key"), True, OutputStatus.STALE),
        (Provenance("moved", "edited", "key"), True, OutputStatus.OTHER_INPUT),
        (Provenance("location", "content", "key", "info"), True, OutputStatus.OTHER_COMMAND),
        (EXPECTED, False, OutputStatus.MODIFIED),
        (None, False, OutputStatus.FOREIGN),
    ],
)
def test_status_from_provenance(recorded, is_intact, status):
    assert OutputStatus.from_provenance(EXPECTED, recorded, is_intact) is status


def test_empty_cache_key_is_never_current():
    assert OutputStatus.from_provenance(Provenance(), Provenance()) is OutputStatus.STALE


@pytest.mark.parametrize(("name", "reason"), [("file/a", "file is not a directory"), ("a" * 256, "too long")])
def test_unwritable_output_is_refused(tmp_path, name, reason):
    (tmp_path / "file").touch()
    with pytest.raises(paths.WriteError, match=reason):
        check_output(str(tmp_path / name), OutputStatus.MISSING)


def test_input_and_directory_are_never_replaceable(tmp_path):
    (tmp_path / "input").touch()
    (tmp_path / "link").symlink_to("input")
    with pytest.raises(OverwriteError, match="is the input itself"):
        is_occupied(str(tmp_path / "link"), str(tmp_path / "input"))
    with pytest.raises(OverwriteError, match="is not a file"):
        is_occupied(str(tmp_path))
