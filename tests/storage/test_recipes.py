import msgspec
import pytest

from highband import HighbandError
from highband.storage import front_ends, recipes

IGNORED = [("mfcc", "loss", {"pesq": 0.123}), ("default", "mixture", {"components": 7})]


@pytest.mark.parametrize(("base", "section", "fields"), IGNORED)
def test_ignored_section_is_rejected(base, section, fields):
    with pytest.raises(HighbandError, match=f"{section}.*start from recipe"):
        recipes.load_recipe({"base": base, section: fields})


@pytest.mark.parametrize(("base", "section", "fields"), IGNORED)
def test_stored_recipe_tolerates_old_defaults(base, section, fields):
    content = msgspec.to_builtins(recipes.load_recipe(base))
    content[section] |= fields
    stored = front_ends.convert_recipe(content, "model")
    assert recipes.apply_changes(stored, {"distortion_top": 7000}).distortion_max_hz == 7000


@pytest.mark.parametrize("field", ["channel.copies", "mixture.components", "memory.levels", "memory.children"])
def test_oversized_field_reports_limit(field):
    with pytest.raises(HighbandError, match=rf"<= \d+.*{field}"):
        recipes.load_recipe({"base": "bands-tree", field: 1_000_000_000})
