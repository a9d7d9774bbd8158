"""Diagnostics of a trained mixture model: oversmoothing, overfitting and pruning (sections 5.4.2.3 and 5.4.2.4)."""

from typing import Any

import numpy as np

from highband.pipeline.memory import Frames, TreeMemory
from highband.pipeline.models.gmm.model import GmmModel
from highband.pipeline.typing import Array

OVERFITTING_FRAME_COUNT = 30_000  # enough to estimate the overfitting ratio
MATRIX_NORMS: dict[str, Any] = {"Frobenius": "fro", "L1": 1, "L2": 2, "L∞": np.inf}
MAX_WEIGHT_QUANTILE = 0.95  # the frame weights of Eq. 5.70 are clipped at this quantile


def compute_slope_norms(model: GmmModel, head: str) -> dict[str, float]:
    """Return each of `MATRIX_NORMS` of the regression slopes of `head`, averaged over its last level (Figure 3.6)."""
    slopes = model.rescale_slopes(head, model.build_regressions(head)[-1])
    return {name: float(np.linalg.matrix_norm(slopes, ord=order).mean()) for name, order in MATRIX_NORMS.items()}


def classify_states(model: GmmModel, head: str) -> list[Array]:
    """Classify each state of `head` by whether it was split, and if not, why.

    Returns
    -------
    list of ndarray of shape (state,)
        For each level, ``split``, ``peaked`` or ``small``; at the last level, ``leaf``. Models of format 1 did not
        record the reason for pruning, so their pruned states are ``not split``.
    """
    memory = model.recipe.memory
    levels = model.heads[head]
    outcomes_by_level = []
    for child_level in levels[1:]:
        assert isinstance(memory, TreeMemory)
        child_counts = np.bincount(child_level.parents)
        if child_level.flatness is None:
            outcomes_by_level.append(np.where(child_counts > 1, "split", "not split"))
        else:
            states = zip(child_counts.tolist(), child_level.flatness.tolist(), strict=True)
            outcomes_by_level.append(
                np.array([memory.get_tree_config(head).classify_split(*state) for state in states])
            )
    return [*outcomes_by_level, np.full(len(levels[-1].mixture), "leaf")]


def compute_target_means(model: GmmModel, head: str, level: int) -> Array:
    """Return the ``(component, target)`` means of `head` at `level`, in the targets' original units."""
    standardizer = model.transform.target_standardizer[np.array(model.recipe.front_end.heads[head])]
    standardized = model.heads[head][level].mixture.means[:, model.transform.get_input_count(level) :]
    return standardized * standardizer.scale + standardizer.mean


def compute_frame_errors(model: GmmModel, frames: Frames) -> dict[str, Array]:
    """Return each head's ``(frame,)`` Euclidean distances between the targets of `frames` and estimates (Eq. 5.69)."""
    errors = model.estimate_frames(frames) - frames.targets
    columns = model.recipe.front_end.heads
    return {head: np.linalg.norm(errors[:, columns[head]], axis=1) for head in model.heads}


def compute_overfitting_ratios(model: GmmModel, train: Frames, test: Frames) -> dict[str, float]:
    """Return each head's ratio of the weighted mean error (Eq. 5.70) on `test` to that on `train`."""
    train_errors = _compute_weighted_errors(model, train)
    test_errors = _compute_weighted_errors(model, test)
    return {head: test_errors[head] / train_errors[head] for head in model.heads}


def _compute_weighted_errors(model: GmmModel, frames: Frames) -> dict[str, float]:
    """Return each head's mean estimation error, weighted by the likelihood of each frame's inputs (Eq. 5.70).

    The weights are clipped; otherwise a few frames of digital silence would dominate the mean.
    """
    inputs = model.transform.compute_level_inputs(model.transform.standardize_frames(frames))
    mean_errors = {}
    for head, errors in compute_frame_errors(model, frames).items():
        last_level = len(model.heads[head]) - 1
        input_dim = model.transform.get_input_count(last_level)
        has_full_context = frames.positions >= model.recipe.memory.get_first_frame(last_level)
        marginal = model.heads[head][last_level].mixture.get_marginal(np.arange(input_dim))
        log_likelihood = marginal.compute_log_density(inputs[has_full_context, :input_dim])  # Eq. 5.71
        weights = np.exp(np.minimum(log_likelihood - np.quantile(log_likelihood, MAX_WEIGHT_QUANTILE), 0))
        mean_errors[head] = float(np.average(errors[has_full_context], weights=weights))
    return mean_errors
