"""The settings of EM, the tree and fine-tuning. They are apart so that reading a recipe imports no algorithm."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from highband.pipeline.settings import NonNegativeInt, PositiveInt, Settings, UnitInterval
from highband.pipeline.typing import Array
lazy from highband.pipeline.mixtures.quadratic import count_terms

ROWS_PER_PARAMETER = 10  # Eq. 5.64
BATCH_SIZE = 496  # points, in fine-tuning
WARM_UP_STEPS = 300

type Depth = Annotated[int, msgspec.Meta(ge=1, le=16)]
type SplittingFactor = Annotated[int, msgspec.Meta(ge=2, le=64)]
type Fuzziness = Annotated[int, msgspec.Meta(ge=1, le=64)]

type SplitOutcome = Literal["split", "peaked", "small"]
"""A state was split, or pruned before EM for low flatness (Eq. 5.63), or pruned after EM for a small child."""


class EmConfig(Settings, frozen=True):
    """The settings of EM.

    Attributes
    ----------
    tolerance : float
        EM stops when the relative change of the mean log-likelihood is smaller (Eq. 5.56).
    max_iterations : int
    variance_floor : float
        Added to each variance, in standardized units, to keep covariances positive definite.
    momentum : float
        The maximum fraction of one iteration's update that the next repeats. 0 is plain EM.
    """

    tolerance: UnitInterval = 1e-5
    max_iterations: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 1000
    variance_floor: Annotated[float, msgspec.Meta(ge=1e-12, le=100)] = 1e-5
    momentum: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0

    def has_converged(self, change: float, log_likelihood: float) -> bool:
        """Apply the test of Eq. 5.56 to a `change` of the mean `log_likelihood`, both in nats.

        Eq. 5.56 divides by a log-likelihood that may be negative or near zero, so `change` is taken relative to its
        magnitude or to one nat, whichever is larger.
        """
        return bool(abs(change) < self.tolerance * max(abs(log_likelihood), 1))


class TreeConfig(Settings, frozen=True):
    """The parameters of one tree, with the thesis's symbols.

    Attributes
    ----------
    levels : int
        L, the deepest lag.
    step : int
        tau, the number of rows between consecutive lags.
    children : int
        J, the splitting factor.
    fuzziness : int
        K, the number of children that share a row.
    min_flatness : float
        rho_min, below which a state is not split (Eq. 5.63).
    min_rows : int, optional
        N_min, the minimum size of a child. The default is Eq. 5.64.
    shrinkage : int
        The weight, in rows, of the siblings' pooled covariance in each child's. The thesis has none.
    tolerance : float, optional
        Of a state's EM (Eq. 5.56). The default is level 0's.
    max_components : int
        The first level with more components is the last.
    max_root_rows : int
        A root with more rows is subsampled, which bounds a worker's memory. TIMIT does not reach the default.
    """

    levels: Depth = 3
    step: Annotated[int, msgspec.Meta(ge=1, le=100)] = 4
    children: SplittingFactor = 6
    fuzziness: Fuzziness = 4
    min_flatness: UnitInterval = 0.8
    min_rows: NonNegativeInt | None = None
    shrinkage: NonNegativeInt = 0
    tolerance: UnitInterval | None = None
    max_components: PositiveInt = 10_000
    max_root_rows: PositiveInt = msgspec.field(default=524_288, name="max_shard_rows")

    def get_min_rows(self, output_count: int) -> int:
        """Return N_min for a y of `output_count` dimensions: by default, ten rows for each parameter (Eq. 5.64)."""
        if self.min_rows is not None:
            return self.min_rows
        return ROWS_PER_PARAMETER * self.children * count_terms(output_count)

    def get_em_config(self, root_config: EmConfig) -> EmConfig:
        """Derive a state's EM settings from `root_config`. Momentum costs more than it saves on so small a mixture."""
        tolerance = root_config.tolerance if self.tolerance is None else self.tolerance
        return msgspec.structs.replace(root_config, tolerance=tolerance, momentum=0)

    def is_last_level(self, level: int, component_count: int) -> bool:
        """Return whether the tree ends at `level`, which has `component_count` components."""
        return level >= self.levels or component_count > self.max_components

    def classify_split(self, child_count: int, flatness: float) -> SplitOutcome:
        """Return the outcome for a state that has this `flatness` and `child_count` children."""
        if child_count > 1:
            return "split"
        return "peaked" if flatness < self.min_flatness else "small"


class FineTuningConfig(Settings, frozen=True):
    """The recipe section ``refinement``: AdamW after EM, run as local SGD.

    Attributes
    ----------
    epoch_count, max_rounds : float, int
        Fine-tuning ends when either is reached.
    steps_per_round, replica_count : int
        In a round, each replica takes this many steps on its own data, and the replicas are then averaged.
    learning_rate, weight_decay : float
        AdamW's peak learning rate, and its weight decay.
    """

    epoch_count: Annotated[float, msgspec.Meta(gt=0, le=10_000)] = msgspec.field(default=7, name="passes")
    max_rounds: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 300
    steps_per_round: Annotated[int, msgspec.Meta(ge=1, le=50_000)] = msgspec.field(default=500, name="steps")
    replica_count: Annotated[int, msgspec.Meta(ge=1, le=256)] = msgspec.field(default=2, name="replicas")
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = msgspec.field(default=1e-3, name="rate")
    weight_decay: Annotated[float, msgspec.Meta(ge=0, le=10)] = msgspec.field(default=0.03, name="decay")

    def count_rounds(self, point_count: int) -> int:
        """Return the number of rounds for a data set of `point_count` points."""
        points_per_round = self.replica_count * self.steps_per_round * BATCH_SIZE
        return min(max(math.ceil(self.epoch_count * point_count / points_per_round), 1), self.max_rounds)

    def compute_learning_rates(self, round_index: int, round_count: int) -> Array:
        """Return one round's ``(step,)`` learning rates: a linear warm-up, then a linear decay to zero."""
        steps = round_index * self.steps_per_round + np.arange(self.steps_per_round)
        return self.learning_rate * np.minimum(steps / WARM_UP_STEPS, 1 - steps / (round_count * self.steps_per_round))
