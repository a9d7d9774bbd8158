"""The score table: an xarray Dataset with a ``(system, file)`` variable for each score.

Each file has the coordinates ``seconds`` and ``speaker``, and one such as ``original_mos`` for each score that needs no
reference. A missing score is NaN.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from highband.pipeline.metrics import intervals
from highband.pipeline.metrics.definitions import MODEL_PREFIX, get_definition
from highband.pipeline.typing import Array
from highband.workflows.commands.evaluate.scoring import FileScores
from highband.workflows.commands.evaluate.systems import ORIGINAL
from highband.workflows.progress.formatting import escape_unprintable
from highband.workflows.reporting import tables
from highband.workflows.reporting.tables import Row


def build_table(file_scores: Sequence[FileScores]) -> xr.Dataset:
    """Return the score table of one or more `file_scores`, sorted by file name."""
    entries = sorted(file_scores, key=lambda entry: entry.file.name)
    systems = [system for system in entries[0].scores if system != ORIGINAL]
    table = xr.Dataset(
        coords={
            "system": systems,
            "file": [escape_unprintable(entry.file.name) for entry in entries],
            "seconds": ("file", [entry.seconds for entry in entries]),
            "speaker": ("file", [escape_unprintable(entry.file.speaker) for entry in entries]),
        }
    )
    for name in tables.get_column_names(list(entries[0].scores.values())):
        values = [[entry.scores[system].get(name, np.nan) for entry in entries] for system in systems]
        definition = get_definition(name)
        table[name] = ("system", "file"), values, {"better": definition.better, "description": definition.description}
        if not definition.needs_reference:
            table.coords[f"{ORIGINAL}_{name}"] = "file", [entry.scores[ORIGINAL][name] for entry in entries]
    return table


def get_file_weights(table: xr.Dataset, score_name: str) -> Array:
    """Return the ``(file,)`` weights for the mean of `score_name`: durations for a mean over frames, otherwise ones."""
    return table.seconds.values if get_definition(score_name).is_frame_mean else np.ones(table.sizes["file"])


def compute_mean(table: xr.Dataset, score_name: str, system: str) -> float:
    """Return the mean `score_name` of `system` over the files that have one, or NaN if none has."""
    values = table[score_name].sel(system=system).values
    weights = get_file_weights(table, score_name)
    return intervals.compute_weighted_mean(values, weights, rms=get_definition(score_name).is_rms)


def rank_systems(table: xr.Dataset, score_name: str) -> list[str]:
    """Return the systems of `table` from best to worst mean `score_name`. Those without that score come last."""
    sign = get_definition(score_name).sign
    systems = table.system.values.tolist()
    costs = [-sign * compute_mean(table, score_name, system) for system in systems]
    return [systems[index] for index in np.argsort(costs, stable=True)]


def build_system_rows(table: xr.Dataset) -> list[Row]:
    """Return a row for each system, with each score's mean and confidence interval."""
    return [
        _build_mean_row(table, system, _get_system_scores(table, system)) for system in table.system.values.tolist()
    ]


def build_original_row(table: xr.Dataset) -> Row | None:
    """Return a row like those of `build_system_rows` for the originals, or None if every score needs a reference."""
    scores = _get_original_scores(table)
    return _build_mean_row(table, ORIGINAL, scores) if scores else None


def build_file_rows(table: xr.Dataset) -> list[Row]:
    """Return a row for each file and system, with any scores of the file's original."""
    original_columns = {f"{ORIGINAL}_{name}": values for name, values in _get_original_scores(table).items()}
    scores_by_system = {
        system: _get_system_scores(table, system) | original_columns for system in table.system.values.tolist()
    }
    files = zip(table.file.values.tolist(), table.seconds.values.tolist(), strict=True)
    return [
        {"system": system, "file": file, "seconds": seconds}
        | {name: float(values[index]) for name, values in scores.items()}
        for index, (file, seconds) in enumerate(files)
        for system, scores in scores_by_system.items()
    ]


def _build_mean_row(table: xr.Dataset, system: str, scores: dict[str, Array]) -> Row:
    return {"system": system, "files": table.sizes["file"]} | {
        name: intervals.bootstrap_mean(values, get_file_weights(table, name), rms=get_definition(name).is_rms)
        for name, values in scores.items()
    }


def _get_original_scores(table: xr.Dataset) -> dict[str, Array]:
    return {str(name): table[f"{ORIGINAL}_{name}"].values for name in table if f"{ORIGINAL}_{name}" in table.coords}


def _get_system_scores(table: xr.Dataset, system: str) -> dict[str, Array]:
    """Return the ``(file,)`` scores of `system`, without the ``model_`` scores if it estimates no LP model."""
    return {
        str(name): scores.values
        for name, scores in table.sel(system=system).items()
        if not str(name).startswith(MODEL_PREFIX) or np.isfinite(scores.values).any()
    }
