"""The checks that `train` makes before it fits anything: recipes that would exhaust memory, and too little speech."""

from highband.pipeline.dsp.frames import FRAME_RATE
from highband.pipeline.errors import HighbandError
from highband.pipeline.memory import TreeMemory
from highband.pipeline.mixtures.config import TreeConfig
from highband.pipeline.recipe import Recipe
from highband.storage.datasets.features import FeatureStore

GIGABYTE = 10**9
MAX_LEVEL_BYTES = 16 * GIGABYTE  # of one level's float64 covariances, if every state is split
MAX_ROOT_PARTITION_BYTES = 8 * GIGABYTE  # of one root's float32 rows, which a worker loads at once
MIN_SPEECH_SECONDS = 5


def check_model_size(recipe: Recipe) -> None:
    """Raise `HighbandError` if the fields of `recipe`, each valid alone, could produce a tree too large for memory."""
    if isinstance(recipe.memory, TreeMemory):
        for head, columns in recipe.front_end.heads.items():
            _check_tree_size(recipe, recipe.memory.get_tree_config(head), len(columns))


def _check_tree_size(recipe: Recipe, config: TreeConfig, output_count: int) -> None:
    component_count = recipe.mixture.components
    if config.is_last_level(0, component_count):
        return
    for level in range(1, config.levels + 1):
        component_count = min(component_count, config.max_components) * config.children
        dimension_count = recipe.memory.count_inputs(recipe.front_end, level) + output_count
        byte_count = component_count * dimension_count**2 * 8
        if byte_count > MAX_LEVEL_BYTES:
            raise HighbandError(
                f"the recipe's level {level} could hold {component_count:,} Gaussians, {byte_count / GIGABYTE:,.0f} GB,"
                f" and the limit is {MAX_LEVEL_BYTES // GIGABYTE} GB: lower memory.max_components, children or levels"
            )


def check_duration(store: FeatureStore, source: str) -> None:
    """Raise `HighbandError` if `store`, prepared from `source`, has too little speech even for adaptation."""
    if (seconds := store.frame_count / _get_frames_per_second(store)) < MIN_SPEECH_SECONDS:
        raise HighbandError(
            f"{source}: has under {MIN_SPEECH_SECONDS} s of speech ({seconds:.1f} s): even adaptation needs about 20 s"
        )


def check_frame_count(store: FeatureStore, recipe: Recipe, source: str) -> None:
    """Raise `HighbandError` if `store` has too few frames for the mixtures of `recipe`, or too many for its roots.

    The minimum is one frame for each parameter. The thesis finds ten to be sufficient (section 3.5.3).
    """
    config = recipe.mixture
    component_size = config.count_parameters(recipe.memory.count_inputs(recipe.front_end, 0) + _count_outputs(recipe))
    min_frames = component_size * config.components
    if store.frame_count < min_frames:
        rate = _get_frames_per_second(store)
        raise HighbandError(
            f"{source}: {store.frame_count / rate:.0f} s of speech is too little for {config.components} Gaussians:"
            f" give {min_frames // rate + 1} s,"
            f" lower mixture.components to {max(store.frame_count // component_size, 1)},"
            " or adapt with --from default"
        )
    frame_count = min(store.frame_count, config.max_frames or store.frame_count)
    if isinstance(recipe.memory, TreeMemory):
        child_counts = (recipe.memory.get_tree_config(head).children for head in recipe.front_end.heads)
        min_frames = max(min_frames, *child_counts)  # K-means needs one frame for each cluster
        _check_root_partition_size(recipe, recipe.memory, frame_count)
    if frame_count < min_frames:
        raise HighbandError(
            f"mixture.max_frames must be at least {min_frames} for {config.components} Gaussians, got {frame_count}"
        )


def _check_root_partition_size(recipe: Recipe, memory: TreeMemory, frame_count: int) -> None:
    value_count = memory.count_inputs(recipe.front_end, memory.levels) + (memory.levels + 1) * _count_outputs(recipe)
    max_rows = MAX_ROOT_PARTITION_BYTES // (4 * value_count)
    if min(frame_count, memory.max_root_rows) > max_rows:
        raise HighbandError(
            f"memory.max_shard_rows must be at most {max_rows}, to keep one root's frames within"
            f" {MAX_ROOT_PARTITION_BYTES // GIGABYTE} GB on a worker, got {memory.max_root_rows}"
        )


def _count_outputs(recipe: Recipe) -> int:
    """Return the number of targets of the largest head of `recipe`."""
    return max(map(len, recipe.front_end.heads.values()))


def _get_frames_per_second(store: FeatureStore) -> int:
    """Return the frames in `store` for each second of speech, which it holds once for each copy of the corpus."""
    return FRAME_RATE * store.recipe.channel.copy_count
