"""The training loss: a weighted sum of differentiable approximations of the evaluation scores.

A network overfits any single score, PESQ above all, so the loss combines them. Each approximation follows its score's
published definition, without the time alignment. As in those, `reference` is the wideband target and `degraded` is the
signal under test.
"""

from highband.pipeline.models.network.loss.objective import combine_scores, compute_scores

__all__ = ["combine_scores", "compute_scores"]
