"""The thesis's scores and diagnostics for one trained system, at each level of its tree."""

import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr

from highband.pipeline.dsp.frames import FRAME_RATE
from highband.pipeline.memory import TreeMemory
from highband.pipeline.metrics import diagnostics
from highband.pipeline.models.gmm.model import require_gmm
from highband.pipeline.recipe import Recipe
from highband.pipeline.simulation.channels import Condition
from highband.storage import outputs, paths
from highband.storage.datasets import models
from highband.storage.datasets.features import FeatureStore, StorePartition
from highband.storage.outputs import results
from highband.workflows.commands.evaluate import table
from highband.workflows.commands.evaluate.graph import compute_scores
from highband.workflows.commands.evaluate.references import ReferenceFile
from highband.workflows.commands.evaluate.systems import EvaluationConfig, StoredModel
from highband.workflows.execution import Job, build_task, gather
from highband.workflows.execution.file_errors import FileErrors
from highband.workflows.reporting.tables import Row

CONDITION: Condition = "g712"
FRAME_MS = 1000 // FRAME_RATE
SCORE_NAMES = {  # maps the thesis's names to those of `evaluate`
    "lsd": "model_lsd_mrs",
    "lsd_rms": "model_lsd_rms",
    "pesq": "pesq",
    "cosh": "model_cosh",
    "itakura": "model_itakura",
}


class StorePair(NamedTuple):
    """One front end's feature stores of the training speech and the test speech."""

    train: FeatureStore
    test: FeatureStore

    def count_training_frames(self, recipe: Recipe) -> int:
        """Return the number of frames that `recipe` trains on: its ``max_frames``, or fewer in a small corpus."""
        return min(self.train.frame_count, recipe.mixture.max_frames or self.train.frame_count)


class EvaluationSet(NamedTuple):
    """The test corpus, its files to score, the perceptual `metrics` to compute, and the files' errors so far."""

    corpus_url: str
    references: list[ReferenceFile]
    metrics: tuple[str, ...]
    file_errors: FileErrors


async def measure_system(
    job: Job, model_info: Mapping[str, Any], stores: StorePair, test_set: EvaluationSet, cache_directory: str
) -> list[Row]:
    """Return a row of scores and diagnostics for each level of the model whose `info` is `model_info`.

    The rows are cached in `cache_directory`, unless a file has failed: that error may be transient.
    """
    model_url = model_info["path"]
    model_key = models.compute_extension_key(model_url)
    store_keys = [store.attributes["origin"] for store in stores]
    cache_key = outputs.compute_cache_key("measurement", model_key, test_set.references, test_set.metrics, store_keys)
    cache_url = paths.join(cache_directory, "scores", f"{cache_key}.json")
    rows: list[Row] | None = results.load_cached_result(cache_url, cache_key)
    if rows is not None:
        return rows

    levels = range(1 + max(row["level"] for row in model_info["levels"]))
    truncated_models = {str(level): StoredModel(model_url, model_info["fingerprint"], level) for level in levels}
    recipe = truncated_models["0"].load().recipe
    config = EvaluationConfig(truncated_models, CONDITION, test_set.metrics, has_baseline=False)
    frame_count = min(diagnostics.OVERFITTING_FRAME_COUNT, recipe.mixture.max_frames or sys.maxsize)
    samples = [store.take_sample(frame_count) for store in stores]
    scores, diagnostic_rows = await gather(
        compute_scores(job, config, test_set.references, test_set.file_errors, test_set.corpus_url),
        job.compute([build_task("diagnose", _diagnose_model, model, *samples) for model in truncated_models.values()]),
    )
    step_ms = FRAME_MS * recipe.memory.step if isinstance(recipe.memory, TreeMemory) else 0
    rows = [
        {"level": level, "memory_ms": level * step_ms, "example": scores.file.values.tolist()[0]}
        | _compute_means(scores, str(level))
        | diagnostic_rows[level]
        for level in levels
    ]
    if not test_set.file_errors.summary["failed"]:
        results.save_result(cache_url, cache_key, rows)
    return rows


def _compute_means(scores: xr.Dataset, system: str) -> Row:
    """Return the means of `system` under the thesis's score names, with None for a missing score."""
    means = {
        thesis_name: table.compute_mean(scores, score_name, system) if score_name in scores else math.nan
        for thesis_name, score_name in SCORE_NAMES.items()
    }
    return {name: None if math.isnan(mean) else mean for name, mean in means.items()}


def _diagnose_model(stored_model: StoredModel, train: StorePartition, test: StorePartition) -> Row:
    """Return the total size and cost of the heads' last levels, and each head's oversmoothing and overfitting."""
    model = require_gmm(stored_model.load(), stored_model.url)
    last_levels = {head: model.describe_levels(head)[-1] for head in model.heads}
    overfitting_ratios = diagnostics.compute_overfitting_ratios(model, train.read(), test.read())
    summed_columns = ("gaussians", "parameters", "operations")
    row = {name: sum(level[name] for level in last_levels.values()) for name in summed_columns}
    row |= {f"{head} oversmoothing": level["oversmoothing"] for head, level in last_levels.items()}
    row |= {f"{head} overfitting": ratio for head, ratio in overfitting_ratios.items()}
    row |= {f"{name} norm": norm for name, norm in diagnostics.compute_slope_norms(model, "shape").items()}
    return row
