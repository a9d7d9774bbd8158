import pytest
import yaml

from highband import HighbandError
from highband.pipeline.settings import Settings
from highband.storage import config, recipes

RECIPE_TEXT = "base: tree\nmixture:\n  components: 8\n  tolerance: 1e-3\n"
EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
NESTED_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + RECIPE_TEXT,
        RECIPE_TEXT.replace("\n", "\r\n"),
        RECIPE_TEXT.replace(" ", "\xa0"),
        RECIPE_TEXT.replace("8", '"8"'),
        "base: tree\nmixture.components: 8\nmixture.tolerance: 0.001",
    ],
)
def test_recipe_spellings_are_equivalent(tmp_path, text):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    assert recipes.load_recipe(tmp_path / "mine.yaml") == recipes.apply_changes(
        recipes.load_recipe("tree"), {"mixture": {"components": 8, "tolerance": 1e-3}}
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"mixture: {componets: 8}", "`componets` in `mixture`: did you mean `components`"),
        (b"memory: {kind: tre}", "did you mean `tree`"),
        (b"mixture: {covariance: diag}", "did you mean `diagonal`"),
        (b"mixture: {components: 0}", "mixture.components"),
        (b"memory: {kind: deltas, narrow: 12}", "got 12 deltas"),
        (b"base: tree\nbase: lsf", "line 2.*twice"),
        (b"mixture:\n\tcomponents: 8", "line 2"),
        (b"base: mine.yaml", "cycle"),
        (RECIPE_TEXT.encode("utf-16"), "UTF-8"),
        (b"base: tre", "did you mean `tree`"),
        (b"", "no settings"),
        (EXPONENTIAL_ALIASES.encode(), "more than 50,000 values"),
        (NESTED_ALIASES.encode(), "nested more than 32"),
        (b"a: " + b"[" * 100_000, "nested more than 32"),
        (b"a: &a [*a]", "no finished"),
        (b"#" * 300_000, "larger than"),
        (b"mixture: {components: 2026-02-30}", "`2026-02-30` in `mixture.components` is not a number"),
        (b"mixture: {tolerance: .nan}", "not a number"),
        (b"mixture: {components: " + b"9" * 5000 + b"}", "not a number"),
        (b"mixture: {[a]: 1}", "key must be text"),
        (b"memory: {kind: [tree]}", "unknown kind"),
        (b"base: !!python/name:os.mkdir", "not allowed"),
        (b"base: tree\n---\nbase: lsf", "second document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_recipe_names_file_and_reason(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(HighbandError, match=f"mine.yaml.*{message}") as caught:
        recipes.load_recipe(tmp_path / "mine.yaml")
    assert "\n" not in str(caught.value)


def test_walltime_stays_text(tmp_path):
    (tmp_path / "cluster.yaml").write_text("walltime: 4:00:00\ncores: 4\nday: 2026-02-30\nqueue: 010\nspot: false")
    content = config.infer_types(config.read_yaml(str(tmp_path / "cluster.yaml")))
    assert content == {"walltime": "4:00:00", "cores": 4, "day": "2026-02-30", "queue": "010", "spot": False}


class ExampleSettings(Settings, frozen=True):
    text: str = ""
    texts: str | tuple[str, ...] = ()
    count: int = 0
    ratio: float | None = 1.0
    flag: bool = True


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        *(("text", text, text) for text in ("010", "1.10", "no", "1e3", "0x1F", "2026-02-30", "1_000", "true")),
        ("texts", "[010, no]", ("010", "no")),
        ("count", "010", 10),
        ("count", "1_000", 1000),
        ("ratio", "1.10", 1.1),
        ("ratio", "1e-3", 0.001),
        ("ratio", "null", None),
        ("flag", "no", False),
    ],
)
def test_value_takes_field_type(tmp_path, field, text, expected):
    (tmp_path / "a.yaml").write_text(f"{field}: {text}")
    for content in (config.read_yaml(str(tmp_path / "a.yaml")), {field: config.parse_value(text)}):
        value = getattr(config.validate_settings(content, ExampleSettings, "a.yaml"), field)
        assert (value, type(value)) == (expected, type(expected))


def test_aliases_and_merges_match_pyyaml(tmp_path):
    text = "a: &a {x: 1, y: [2, 3.5]}\nb: &b {x: 4, z: '5'}\nc: {<<: [*a, *b], y: null}\nd: [*a, *b]\n"
    (tmp_path / "a.yaml").write_text(text)
    assert config.infer_types(config.read_yaml(str(tmp_path / "a.yaml"))) == yaml.safe_load(text)
