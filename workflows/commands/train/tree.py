"""The levels of a tree: tasks split the states in parallel, and one consolidates their children (Table 5.5, step 7).

A level's graph is:

    split (one task for each group of a root's states)  ->  consolidate  ->  the level and its states
        `->  count outcomes, for the progress display
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

lazy import dask
lazy from dask.delayed import Delayed

from highband.pipeline.metrics import diagnostics
from highband.pipeline.mixtures.config import EmConfig, TreeConfig
from highband.pipeline.mixtures.gaussians import Mixture
from highband.pipeline.mixtures.tree import Level, TreeState, consolidate_level, split_state
from highband.pipeline.models.gmm.model import GmmModel
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.pipeline.typing import Array
from highband.storage import outputs, paths
from highband.storage.datasets.features import StorePartition
from highband.workflows.commands.train.context import TrainingContext, partition_store
from highband.workflows.commands.train.shuffle import build_shuffle_graph
from highband.workflows.commands.train.tree_files import LevelResult, ScratchFileError, StateAddress, TreeFiles
from highband.workflows.execution import build_task, gather, split_into_batches
from highband.workflows.progress.events import LevelUpdated

ROWS_PER_TASK = 400_000  # about one second
MIN_STATES_PER_TASK = 16  # however large they are, to amortize the read of their root partition
STATE_OVERHEAD_ROWS = 5_000  # the fixed cost of a state, as an equivalent number of rows
VALIDATION_FRAMES = 20_000


class StoredSplit(NamedTuple):
    """The `SplitResult` of the state with index `parent`, with addresses instead of memberships."""

    parent: int
    mixture: Mixture
    states: list[StateAddress]
    flatness: float


class SplitCounts(NamedTuple):
    """One task's `cost` in rows, and the number of its states with each `SplitOutcome`."""

    cost: int
    outcomes: Counter[str]


def build_level_graph(
    head: str,
    level: int,
    parents: LevelResult,
    y_mixture: Mixture,
    config: TreeConfig,
    root_em_config: EmConfig,
    files: TreeFiles,
) -> tuple[Delayed, list[Delayed]]:
    """Return the lazy `LevelResult` of `level`, which splits `parents`, and the lazy `SplitCounts` of each task."""
    name = f"{head} level {level}"
    split_group = partial(_split_group, files, level, y_mixture, config, root_em_config)
    splits = []
    counts = []
    for rank, group in enumerate(_group_states(parents.states)):
        with dask.annotate(priority=-rank):  # the largest first, so that no level waits for a straggler
            splits.append(build_task(f"{name} split", split_group, group))
        counts.append(build_task(f"{name} count", _count_outcomes, config, _estimate_cost(group.values()), splits[-1]))
    return build_task(f"{name} consolidate", _consolidate_splits, parents.level.mixture.weights, splits), counts


@dataclass(frozen=True)
class TreeTrainer:
    """Trains the tree of one `head` from its `roots`. Every state's EM starts from `y_mixture`."""

    context: TrainingContext
    transform: FeatureTransform
    head: str
    config: TreeConfig
    roots: Mixture
    y_mixture: Mixture

    @property
    def files(self) -> TreeFiles:
        """The tree's scratch files and checkpoints."""
        return TreeFiles(paths.join(self.context.work_directory, self.head))

    async def train_levels(self) -> list[Level]:
        """Return every level. Training resumes from the checkpoints, or restarts if a scratch file is corrupt."""
        try:
            return await self._resume_levels()
        except ScratchFileError:
            self.context.job.report_note(
                f"Scratch files of the {self.head} tree are missing or corrupt: restarting it."
            )
            outputs.remove_scratch_files(self.files.directory)
            return await self._resume_levels()

    async def _resume_levels(self) -> list[Level]:
        result = await self._load_or_compute_level(0, self._shuffle_roots)
        levels = [result.level]
        while not self.config.is_last_level(index := len(levels) - 1, len(result.level.mixture)):
            next_level = self._load_or_compute_level(index + 1, partial(self._split_level, index + 1, result))
            result, _ = await gather(next_level, self._measure_error(index))
            levels.append(result.level)
        await self._measure_error(index)
        return levels

    async def _load_or_compute_level(self, index: int, compute: Callable[[], Awaitable[LevelResult]]) -> LevelResult:
        result = self.files.load_level(index)
        if result is None:
            result = await compute()
            self.files.save_level(index, result, self.context.recipe)
        self._report_level(index, gaussians=len(result.level.mixture))
        return result

    async def _shuffle_roots(self) -> LevelResult:
        context = self.context
        partitions = partition_store(context.store, context.recipe.mixture.max_frames)
        graph, tasks = build_shuffle_graph(
            self.transform, self.head, self.config, self.roots, partitions, self.files, context.seed
        )
        with context.job.track_stage(f"{self.head} shuffle", len(tasks), "tasks") as progress:
            result: LevelResult = await context.job.compute(graph, tasks, lambda index, value: progress.advance())
        self.files.remove_fragments()
        return result

    async def _split_level(self, level: int, parents: LevelResult) -> LevelResult:
        job = self.context.job
        graph, counts = build_level_graph(
            self.head, level, parents, self.y_mixture, self.config, self.context.recipe.mixture, self.files
        )
        state_count = len(parents.states)
        outcomes: Counter[str] = Counter()
        with job.track_stage(f"{self.head} level {level}", _estimate_cost(parents.states)) as progress:

            def on_counts(index: int, task_counts: SplitCounts) -> None:
                outcomes.update(task_counts.outcomes)
                done = outcomes.total()
                detail = f"{done:,}/{state_count:,} states, {outcomes['split']:,} split"
                if progress.advance(task_counts.cost, detail) or done == state_count:
                    self._report_level(level, states=state_count, done=done, **outcomes)

            result: LevelResult = await job.compute(graph, counts, on_counts)
        return result

    async def _measure_error(self, level: int) -> None:
        context = self.context
        validation = (context.held_out or context.store).take_sample(VALIDATION_FRAMES)
        arguments = (self.transform, self.head, self.files, level, validation)
        error = await context.job.compute(build_task(f"{self.head} level {level} error", _compute_error, *arguments))
        self._report_level(level, error=error, error_on="held-out" if context.held_out else "training")

    def _report_level(self, level: int, **fields: Any) -> None:
        job = self.context.job
        job.emit(LevelUpdated(tree=job.add_label(self.head), level=level, **fields))


def _estimate_cost(states: Iterable[StateAddress]) -> int:
    """Return the cost of splitting `states`, in rows."""
    return sum(state.row_count + STATE_OVERHEAD_ROWS for state in states)


def _group_states(states: Sequence[StateAddress]) -> list[dict[int, StateAddress]]:
    """Return each task's `states` by index, the most expensive task first. A task's states have the same root."""
    groups = []
    for _, indices in groupby(range(len(states)), lambda index: states[index].root):
        costs = {index: _estimate_cost([states[index]]) for index in indices}
        max_cost = max(ROWS_PER_TASK, MIN_STATES_PER_TASK * max(costs.values()))
        for batch in split_into_batches(costs, costs.__getitem__, max_cost):
            groups.append({index: states[index] for index in batch})
    return sorted(groups, key=lambda group: _estimate_cost(group.values()), reverse=True)


def _split_group(
    files: TreeFiles,
    level: int,
    y_mixture: Mixture,
    config: TreeConfig,
    root_em_config: EmConfig,
    group: dict[int, StateAddress],
) -> list[StoredSplit]:
    """Split the states of `group`, and write all their children to one file, named after the first state's index."""
    file = min(group)
    root = group[file].root
    root_partition = files.read_root_partition(root, level)
    splits = []
    children: list[TreeState] = []
    for parent, state in zip(group, files.read_states(level, list(group.values())), strict=True):
        result = split_state(root_partition, state, level, y_mixture, config, root_em_config)
        slots = enumerate(result.states, start=len(children))
        addresses = [StateAddress(root, file, slot, len(child.rows)) for slot, child in slots]
        splits.append(StoredSplit(parent, result.mixture, addresses, result.flatness))
        children += result.states
    if children:
        files.write_states(level + 1, file, children)
    return splits


def _count_outcomes(config: TreeConfig, cost: int, splits: list[StoredSplit]) -> SplitCounts:
    return SplitCounts(cost, Counter(config.classify_split(len(split.mixture), split.flatness) for split in splits))


def _consolidate_splits(priors: Array, groups: list[list[StoredSplit]]) -> LevelResult:
    """Run step 7(h). The children are sorted by parent, so the result does not depend on the grouping."""
    splits = sorted((split for group in groups for split in group), key=lambda split: split.parent)
    level = consolidate_level(priors, [split.mixture for split in splits], [split.flatness for split in splits])
    return LevelResult(level, [address for split in splits for address in split.states])


def _compute_error(
    transform: FeatureTransform, head: str, files: TreeFiles, level: int, validation: StorePartition
) -> float:
    """Return the mean distance (Eq. 5.69) of the `validation` targets from the estimates of the tree up to `level`."""
    model = GmmModel(transform, {head: [files.require_level(index) for index in range(level + 1)]})
    return float(diagnostics.compute_frame_errors(model, validation.read())[head].mean())
