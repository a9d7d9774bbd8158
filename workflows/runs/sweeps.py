"""The models of a `train` step: one for each combination of its sweep's values."""

import json
import math
import re
from itertools import product
from typing import Any, NamedTuple

from highband.pipeline.errors import HighbandError
from highband.pipeline.recipe import Recipe
from highband.storage import config, outputs, paths, recipes
from highband.workflows.commands.train.options import Seed
from highband.workflows.runs.schema import TrainStep

MAX_SWEEP_SIZE = 1000  # models
MAX_LABEL_BYTES = 150  # so that the names of a model and of its work directory fit any file system


class SweepPoint(NamedTuple):
    """One model to train. If `recipe` is None, that of the source or of the adapted model applies."""

    url: str
    recipe: Recipe | None
    seed: int
    settings: dict[str, Any]  # this point's value of each swept field


def expand_sweep(step: TrainStep, recipe: Recipe | None) -> list[SweepPoint]:
    """Return the distinct models of `step`. Those of a sweep are within ``step.model``, and named for their values."""
    if not step.sweep:
        return [SweepPoint(step.model, recipe, step.seed, {})]
    if recipe is None and step.sweep.keys() - {"seed"}:
        raise HighbandError(f"`{step.name}`: a `sweep` over recipe fields requires a `recipe`")
    if (size := math.prod(map(len, step.sweep.values()))) > MAX_SWEEP_SIZE:
        raise HighbandError(f"`{step.name}`: a `sweep` may have at most {MAX_SWEEP_SIZE} models, got {size}")
    settings_by_label: dict[str, dict[str, Any]] = {}
    for values in product(*step.sweep.values()):
        settings = dict(zip(step.sweep, values, strict=True))
        label = _format_label(settings)
        if settings_by_label.get(label, settings) != settings:  # they differ only in what the label omits
            label = f"{label}-{outputs.compute_identifier(json.dumps(settings, sort_keys=True))}"
        settings_by_label[label] = settings
    return [
        _build_point(paths.join(step.model, label), settings, recipe, step.seed)
        for label, settings in settings_by_label.items()
    ]


def _format_label(settings: dict[str, Any]) -> str:
    """Return a directory name for `settings`, such as ``children=2,seed=0``."""
    assignments = ",".join(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items())
    return re.sub(r"[^\w.=,-]+", "_", assignments).encode()[:MAX_LABEL_BYTES].decode(errors="ignore")


def _build_point(url: str, settings: dict[str, Any], recipe: Recipe | None, default_seed: int) -> SweepPoint:
    changes = dict(settings)
    seed: int = config.validate_settings(changes.pop("seed", default_seed), Seed, "sweep.seed")  # type: ignore[arg-type]
    return SweepPoint(url, recipe and recipes.apply_changes(recipe, changes, "sweep"), seed, settings)
