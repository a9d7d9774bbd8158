"""Training of a `GmmModel`: the order of its stages, and which of them run concurrently."""

from highband.pipeline.memory import TreeMemory
from highband.pipeline.mixtures.tree import Level
from highband.pipeline.models.gmm.model import GmmModel
from highband.pipeline.models.gmm.transform import FeatureTransform
from highband.pipeline.recipe import Recipe
from highband.storage.datasets.features import StorePartition
from highband.workflows.commands.train.context import SAMPLE_FRAMES, TrainingContext, partition_store
from highband.workflows.commands.train.fine_tuning import fine_tune_model
from highband.workflows.commands.train.first_level import fit_joint_mixture, fit_target_mixture
from highband.workflows.commands.train.tree import TreeTrainer
from highband.workflows.execution import build_task, gather

MAX_TRANSFORM_FRAMES = 4_000_000  # from which the feature transform's sample is drawn


async def train_gmm(context: TrainingContext) -> GmmModel:
    """Train the mixtures of `context.recipe`. The heads are independent, and are trained concurrently."""
    recipe = context.recipe
    partitions = partition_store(context.store, MAX_TRANSFORM_FRAMES)
    transform = await context.job.compute(build_task("fit transform", _fit_transform, recipe, partitions, context.seed))
    heads = recipe.front_end.heads
    levels = await gather(*(_train_head(context, transform, head) for head in heads))
    model = GmmModel(transform, dict(zip(heads, levels, strict=True)))
    return await fine_tune_model(context, model, recipe.fine_tuning) if recipe.fine_tuning else model


def _fit_transform(recipe: Recipe, partitions: list[StorePartition], seed: int) -> FeatureTransform:
    stride = 1 + sum(partition.frame_count for partition in partitions) // SAMPLE_FRAMES
    return FeatureTransform.from_frames(recipe, (partition.read() for partition in partitions), stride, seed)


async def _train_head(context: TrainingContext, transform: FeatureTransform, head: str) -> list[Level]:
    memory = context.recipe.memory
    if not isinstance(memory, TreeMemory):
        return [Level.from_roots(await fit_joint_mixture(context, transform, head))]
    config = memory.get_tree_config(head)
    roots, y_mixture = await gather(
        fit_joint_mixture(context, transform, head), fit_target_mixture(context, transform, head, config.children)
    )
    return await TreeTrainer(context, transform, head, config, roots, y_mixture).train_levels()
