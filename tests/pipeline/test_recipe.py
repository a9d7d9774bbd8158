"""The validation of a recipe's mixture sections, and the settings that each head gets."""

import msgspec
import pytest

from highband import HighbandError
from highband.pipeline.mixtures.config import FineTuningConfig, TreeConfig
from highband.storage import recipes


def test_stored_keys_are_independent_of_field_names():
    recipe = msgspec.to_builtins(recipes.load_recipe("tree"))
    assert " ".join(recipe) == (
        "front_end channel memory mixture refinement spread_factor distortion_top network loss descent adversarial"
    )
    assert " ".join(recipe["memory"]) == (
        "kind levels step children fuzziness min_flatness min_rows shrinkage tolerance max_components max_shard_rows"
        " heads dimensions beam back_off"
    )
    assert " ".join(msgspec.to_builtins(FineTuningConfig())) == "passes max_rounds steps replicas rate decay"


def test_head_overrides_common_settings():
    memory = {"kind": "tree", "levels": 2, "min_rows": 9, "heads": {"gain": {"children": 3, "min_rows": None}}}
    recipe = recipes.load_recipe({"memory": memory, "memory.heads.shape.levels": 1, "memory.max_shard_rows": 7})
    assert recipe.memory.get_tree_config("gain") == TreeConfig(levels=2, children=3, max_root_rows=7)
    assert recipe.memory.get_tree_config("shape") == TreeConfig(levels=1, min_rows=9, max_root_rows=7)


def test_common_setting_overrides_heads_of_base():
    base = recipes.load_recipe({"memory": {"kind": "tree", "heads": {"gain": {"min_flatness": 0, "children": 3}}}})
    memory = recipes.apply_changes(base, {"memory.heads.shape.min_flatness": 0.1, "memory.min_flatness": 0.5}).memory
    assert memory.get_tree_config("gain") == TreeConfig(min_flatness=0.5, children=3)
    assert memory.get_tree_config("shape") == TreeConfig(min_flatness=0.1)


def test_tree_defaults_match_thesis():
    memory = recipes.load_recipe({"memory": {"kind": "tree"}}).memory
    thesis = TreeConfig(levels=3, step=4, children=6, fuzziness=4, min_flatness=0.8, max_components=10_000)
    assert memory.get_tree_config("gain") == memory.get_tree_config("shape") == thesis


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        ("{children: 100000}", "<= 64.*children"),
        ("{heads: {gain: {children: 100000}}}", "<= 64.*children"),
        ("{heads: {gian: {children: 2}}}", "unknown head `gian`.*gain, shape"),
        ("{heads: {gain: {min_flatnes: 0}}}", "did you mean `min_flatness`"),
        ("{max_shard_row: 1}", "did you mean `max_shard_rows`"),
        ("{heads: {gain: {levels: 5}}}", "`memory.heads.gain.levels` must be at most `memory.levels` = 2, got 5"),
        ("{heads: [gain]}", "Expected `object`.*heads"),
        ("{kind: deltas, narrow: 11}", "`memory.narrow` must be at most .* 10 static features, got 11"),
    ],
)
def test_invalid_memory_is_named(tmp_path, memory, message):
    (tmp_path / "recipe.yaml").write_text(f"base: tree\nmemory: {memory}")
    with pytest.raises(HighbandError, match=f"recipe.yaml.*{message}"):
        recipes.load_recipe(tmp_path / "recipe.yaml")


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"base": "default", "mixture.components": 8}, "`mixture` is for mixtures.*`bands`"),
        ({"base": "default", "spread_factor": 2}, "`spread_factor` is for mixtures"),
        ({"base": "mfcc", "descent.steps": 8}, "`descent` needs a network.*`default`"),
    ],
)
def test_changing_ignored_section_raises(changes, remedy):
    with pytest.raises(HighbandError, match=remedy):
        recipes.load_recipe(changes)
