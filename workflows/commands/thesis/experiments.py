"""The experiments behind the thesis's tables and figures, and the grids that parameterize them."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import Meta

from highband.pipeline.recipe import Recipe
from highband.pipeline.settings import PositiveInt, Settings
from highband.storage import recipes
from highband.workflows.commands.certainty import grid as certainty_grid
from highband.workflows.commands.certainty.grid import MAX_SWEEP_LENGTH, CertaintyGrid, SeedCount, Spans

type Overrides = dict[str, Any]  # recipe values by dotted field name
type Counts = Annotated[tuple[PositiveInt, ...], Meta(max_length=MAX_SWEEP_LENGTH)]
type Ratios = Annotated[tuple[Annotated[float, Meta(gt=0, le=100_000)], ...], Meta(max_length=MAX_SWEEP_LENGTH)]
type Variations = dict[str, Annotated[list[Any], Meta(max_length=MAX_SWEEP_LENGTH)]]

TableSystem = Literal[
    "lsf", "mfcc", "delta", "thesis-tree", "tree", "dynamic-mfcc", "dynamic-lsf", "linear", "codebook"
]

THESIS_TREE = "thesis-tree"  # has the thesis's settings; every other system is the built-in recipe of its name
TREE_SYSTEMS = (THESIS_TREE, "tree")
LINEAR_OVERRIDES: Overrides = {"mixture.components": 1}  # keeps `linear` linear when the grid resizes all mixtures
PAPER_KINDS = ("lsf", "mfcc")
PAPER_STATIC_OVERRIDES: Overrides = {"front_end.narrow": 10, "front_end.high": 6, "memory": {"kind": "none"}}
LONG_MEMORY_FRAMES = 40  # 400 ms, the maximum in section 5.4.3.2
LONG_MEMORY_OVERRIDES: Overrides = {"memory.children": 2, "memory.fuzziness": 2}  # limits the state count
DATA_SIZE_COMPONENT_COUNT = 16  # in the study of training-set size, Figure 3.7
DATA_SIZE_PARAMETER_COUNT = DATA_SIZE_COMPONENT_COUNT * 153  # each has a weight, 16 means and 136 covariances

QUICK_FIGURE_OVERRIDES: Overrides = {"mixture.tolerance": 1e-3, "mixture.max_frames": 250_000}
QUICK_TREE_OVERRIDES: Overrides = {"mixture.components": 32, "memory.children": 4, "memory.fuzziness": 2}
QUICK_VARIATIONS: Variations = {
    "memory.min_flatness": [0.4, 0.8, 0.9],
    "memory.children": [2, 4, 6],
    "memory.fuzziness": [1, 2, 4],
    "memory.step": [2, 4, 8],
    "mixture.components": [8, 32, 128],
    "memory.heads.gain.min_flatness": [0, 0.8],
    "front_end.gain": ["ratio", "log_ratio", "log_energy"],
    "mixture.max_frames": [80_000, 250_000, 750_000],
}
FULL_VARIATIONS: Variations = QUICK_VARIATIONS | {
    "memory.min_flatness": [0.2, 0.4, 0.6, 0.8, 0.9],
    "memory.children": [2, 4, 6, 8],
    "memory.fuzziness": [1, 2, 3, 4],
    "memory.step": [1, 2, 4, 6, 8],
    "mixture.components": [16, 32, 64, 128],
}


class ExperimentGrid(Settings, frozen=True):
    """The fields of the option ``size``. The defaults are the grid ``quick``. An empty list, or null, omits a study.

    Attributes
    ----------
    seeds : int
        The number of seeds.
    systems : tuple of str
        The systems in the tables.
    tables, figures, trees : dict
        Cumulative recipe overrides: for every system, for the figures' systems, and for the figures' trees.
    levels : int
        The depth of the thesis's tree, in the tables and the figures.
    test_stride : int
        The figures' systems are scored on every `test_stride`-th test file.
    full, diagonal : tuple of int
        Component counts for each covariance type, in Figures 3.4 and 3.5.
    frames_per_parameter : tuple of float
        Training-set sizes, in Figure 3.7.
    spans, paper_spans : tuple of int
        The deltas' half-widths L in frames, in Figure 5.7 and in the conference paper's Figure 2.
    long_steps : tuple of int
        The steps tau, in frames, of the trees with 400 ms of memory.
    variations : dict
        The values of each swept recipe field, in Figures 5.14-5.18.
    certainty : CertaintyGrid or None
        The grid for chapter 4.
    """

    seeds: SeedCount = 1
    systems: Annotated[tuple[TableSystem, ...], Meta(min_length=1)] = get_args(TableSystem)
    tables: Overrides = msgspec.field(default_factory=dict)
    figures: Overrides = msgspec.field(default_factory=QUICK_FIGURE_OVERRIDES.copy)
    trees: Overrides = msgspec.field(default_factory=QUICK_TREE_OVERRIDES.copy)
    levels: PositiveInt = 3
    test_stride: PositiveInt = 3
    full: Counts = (2, 8, 32, 128)
    diagonal: Counts = (2, 8, 32, 128, 512)
    frames_per_parameter: Ratios = (1.1, 3, 10, 30, 100)
    spans: Spans = (1, 2, 4, 8, 16)
    paper_spans: Spans = (2, 8)
    long_steps: Spans = (10,)
    variations: Variations = msgspec.field(default_factory=QUICK_VARIATIONS.copy)
    certainty: CertaintyGrid | None = certainty_grid.CERTAINTY_GRIDS["quick"]


EXPERIMENT_GRIDS = {
    "quick": ExperimentGrid(),
    "full": ExperimentGrid(
        seeds=4,
        figures={},
        trees={},
        levels=4,
        test_stride=1,
        full=(2, 4, 8, 16, 32, 64, 128, 256),
        diagonal=(2, 4, 8, 16, 32, 64, 128, 256, 512, 1024),
        frames_per_parameter=(1.1, 2, 3, 5, 10, 20, 50, 100, 200),
        spans=certainty_grid.FULL_GRID_SPANS,
        paper_spans=certainty_grid.FULL_GRID_SPANS,
        long_steps=(4, 8, 10),
        variations=FULL_VARIATIONS,
        certainty=certainty_grid.CERTAINTY_GRIDS["full"],
    ),
}


class Experiment(NamedTuple):
    """One recipe in a `study`, which is ``tables`` or a figure's variable. `value` is its system name or setting."""

    study: str
    value: Any
    recipe: Recipe
    test_stride: int


def iter_experiments(grid: ExperimentGrid) -> Iterator[Experiment]:
    """Yield the experiments of `grid`, those of the tables first. Raise `HighbandError` if a recipe is invalid."""

    def build_recipe(system: str, overrides: Overrides) -> Recipe:
        thesis_tree = {"base": "mfcc", "memory": {"kind": "tree", "levels": grid.levels}}
        base = recipes.load_recipe(thesis_tree if system == THESIS_TREE else system)
        return recipes.apply_changes(base, grid.tables | overrides)

    def build_experiment(study: str, value: Any, system: str, overrides: Overrides) -> Experiment:
        return Experiment(study, value, build_recipe(system, grid.figures | overrides), grid.test_stride)

    for system in dict.fromkeys(grid.systems):
        recipe = build_recipe(system, LINEAR_OVERRIDES if system == "linear" else {})
        yield Experiment("tables", system, recipe, test_stride=1)
    overrides: Overrides
    for covariance, component_counts in {"full": grid.full, "diagonal": grid.diagonal}.items():
        for component_count in component_counts:
            overrides = {"mixture.covariance": covariance, "mixture.components": component_count}
            yield build_experiment(covariance, component_count, "lsf", overrides)
    for ratio in grid.frames_per_parameter:
        frame_count = int(ratio * DATA_SIZE_PARAMETER_COUNT)
        overrides = {"mixture.components": DATA_SIZE_COMPONENT_COUNT, "mixture.max_frames": frame_count}
        yield build_experiment("frames", ratio, "lsf", overrides)
    if grid.spans:
        yield build_experiment("span", 0, "mfcc", {})
    for span in grid.spans:
        yield build_experiment("span", span, "delta", {"memory.span": span})
    for kind in PAPER_KINDS if grid.paper_spans else ():
        yield build_experiment(f"paper {kind}", 0, f"dynamic-{kind}", PAPER_STATIC_OVERRIDES)
        for span in grid.paper_spans:
            yield build_experiment(f"paper {kind}", span, f"dynamic-{kind}", {"memory.span": span})
    for step in grid.long_steps:
        overrides = {"memory.step": step, "memory.levels": math.ceil(LONG_MEMORY_FRAMES / step)}
        yield build_experiment("long memory", step, THESIS_TREE, grid.trees | LONG_MEMORY_OVERRIDES | overrides)
    for field, values in grid.variations.items():
        for value in values:
            yield build_experiment(field, value, THESIS_TREE, grid.trees | {field: value})
