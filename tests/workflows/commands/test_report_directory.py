from itertools import product

import pytest

from highband.storage.outputs import OutputFile, OverwriteError
from highband.workflows import certainty, demo, evaluate
from highband.workflows.commands.report_directory import DATA_FILE_NAMES, ReportDirectory
from tests.support import SPEECH
from tests.workflows.commands.helpers import fail_on_connect

COMMANDS = {
    "evaluate": lambda directory: evaluate(SPEECH / "test", report=directory, client=fail_on_connect),
    "certainty": lambda directory: certainty(
        SPEECH / "test", SPEECH / "test", report=directory, client=fail_on_connect
    ),
    "demo": lambda directory: demo(directory, client=fail_on_connect),
}


@pytest.mark.parametrize("is_command_recorded", [True, False])
@pytest.mark.parametrize(("owner", "command"), list(product(DATA_FILE_NAMES, repeat=2)))
def test_only_owner_may_replace_report(owner, command, is_command_recorded, tmp_path):
    for name in (*DATA_FILE_NAMES[owner], "report.html"):
        OutputFile(str(tmp_path / name), owner if is_command_recorded else "").write(b"report")
    directory = ReportDirectory(str(tmp_path), command)
    if command == owner:
        directory.check_writable()
        directory.write_page("New title", [])
        assert "New title" in (tmp_path / "report.html").read_text()
    else:
        with pytest.raises(OverwriteError, match="another highband command"):
            directory.check_writable()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *product(COMMANDS, ["report.html"]),
        ("evaluate", "scores.csv"),
        ("evaluate", "scores.json"),
        ("certainty", "certainty.json"),
    ],
)
def test_foreign_file_is_rejected_before_computing(command, name, tmp_path):
    (tmp_path / name).write_text("user data")
    with pytest.raises(OverwriteError, match=f"{name}: exists and highband did not write it"):
        COMMANDS[command](tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
