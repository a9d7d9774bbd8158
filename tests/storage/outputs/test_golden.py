import json

import pytest

from highband.storage.outputs.cache_keys import ALGORITHM_VERSIONS
from tests.storage.outputs import golden

RECORD = "run `python -m tests.storage.outputs.golden`"


@pytest.mark.parametrize("stage", ALGORITHM_VERSIONS)
def test_numerics_match_algorithm_version(stage, tmp_path, client):
    expected = json.loads(golden.GOLDEN_PATH.read_text())[stage]
    assert expected["version"] == ALGORITHM_VERSIONS[stage], f"the version has changed: {RECORD}"
    actual = golden.STAGES[stage](golden.create_inputs(tmp_path), client)
    errors = golden.compute_relative_errors(actual, expected["summaries"])
    changed = {name: error for name, error in errors.items() if not error < golden.TOLERANCES[stage]}
    assert not changed, f"if this is intended, increment ALGORITHM_VERSIONS[{stage!r}] and {RECORD}"
