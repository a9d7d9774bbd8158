"""The recipe: every setting that determines a model, apart from the training speech and the seed."""

from dataclasses import replace
from typing import Annotated, Literal

import msgspec
import numpy as np

from highband.pipeline.frontends.bands import BandsFrontEnd
from highband.pipeline.frontends.dual_mode import MIN_GAIN, DualModeFrontEnd
from highband.pipeline.frontends.lsf import LsfFrontEnd
from highband.pipeline.frontends.mfcc import MfccFrontEnd
from highband.pipeline.frontends.waveform import WaveformFrontEnd
from highband.pipeline.memory import DeltaMemory, Memory, Memoryless, ProjectionMemory, TreeMemory
from highband.pipeline.mixtures.config import EmConfig, FineTuningConfig
from highband.pipeline.network_config import AdversarialConfig, LossWeights, NetworkConfig, OptimizerConfig
from highband.pipeline.settings import Settings
from highband.pipeline.simulation.channels import FixedChannel, TelephoneChannel
lazy from highband.pipeline.mixtures.gaussians import Mixture
lazy from highband.pipeline.mixtures.quadratic import count_terms

AnyFrontEnd = BandsFrontEnd | MfccFrontEnd | LsfFrontEnd | WaveformFrontEnd

CODEWORD_VARIANCE = 1e-3  # of a standardized input: so small that the nearest codeword has a posterior of 1
IGNORED_VARIANCE = 1e3  # of a standardized target: so large that it does not affect the clustering

type ModelKind = Literal["gmm", "network"]

IGNORED_SECTIONS: dict[ModelKind, dict[str, str]] = {
    "gmm": dict.fromkeys(("loss", "descent", "adversarial"), "needs a network: start from recipe `default`"),
    "network": dict.fromkeys(
        ("memory", "mixture", "refinement", "spread_factor"),
        "is for mixtures, not a network: start from recipe `bands`",
    ),
}


class MixtureConfig(EmConfig, frozen=True):
    """The recipe section ``mixture``: each head's level 0, and its EM.

    Attributes
    ----------
    components : int
        I, the number of Gaussians.
    covariance : {"full", "diagonal", "codebook"}
    max_frames : int, optional
        The maximum number of frames that EM and the tree are trained on.
    """

    components: Annotated[int, msgspec.Meta(ge=1, le=8192)] = 128
    covariance: Literal["full", "diagonal", "codebook"] = "full"
    max_frames: Annotated[int, msgspec.Meta(ge=1, le=10**12)] | None = None

    def __post_init__(self) -> None:
        if self.covariance == "codebook":  # momentum assumes that the M-step maximizes a likelihood
            msgspec.structs.force_setattr(self, "momentum", 0)

    @property
    def diagonal(self) -> bool:
        """Whether the covariances are diagonal, which a codebook's are."""
        return self.covariance != "full"

    def count_parameters(self, dimension_count: int) -> int:
        """Return the number of free parameters of one component: its weight, its mean, and any covariances."""
        return 1 + dimension_count if self.covariance == "codebook" else count_terms(dimension_count, self.diagonal)

    def apply_constraints(self, mixture: Mixture, input_count: int) -> Mixture:
        """Constrain `mixture`, whose first `input_count` dimensions are x, to the form that `covariance` names.

        A codebook (section 2.3.3.2) is the limit of equally weighted, narrow, spherical components that ignore y.
        """
        if self.covariance != "codebook":
            return mixture
        variances = np.where(np.arange(mixture.dimension_count) < input_count, CODEWORD_VARIANCE, IGNORED_VARIANCE)
        covariances = np.broadcast_to(np.diag(variances), mixture.covariances.shape)
        return replace(mixture, weights=np.full(len(mixture), 1 / len(mixture)), covariances=covariances)


class Recipe(Settings, frozen=True):
    """The settings of a system, by section.

    Attributes
    ----------
    front_end : FrontEnd
        The features, the targets, and the synthesis from them.
    channel : TelephoneChannel
        The simulation that converts wideband training speech to narrowband.
    memory : Memory
        Which neighboring frames the mixtures use.
    mixture : MixtureConfig
    fine_tuning : FineTuningConfig, optional
        Gradient descent after EM.
    deviation_factor : float
        Multiplies the estimates' standard deviations, by which the front end `bands` attenuates uncertain levels.
    distortion_max_hz : int
        The upper limit of the distortions between LP models.
    network : NetworkConfig, optional
        The size of a network, which replaces `memory`, `mixture` and `fine_tuning`.
    loss : LossWeights
        The weight of each score in a network's loss.
    optimizer : OptimizerConfig
        A network's training schedule.
    adversarial : AdversarialConfig, optional
        The discriminators that a network is trained against.
    """

    front_end: AnyFrontEnd = MfccFrontEnd()
    channel: TelephoneChannel = FixedChannel()
    memory: Memory = Memoryless()
    mixture: MixtureConfig = MixtureConfig()
    fine_tuning: FineTuningConfig | None = msgspec.field(default=None, name="refinement")
    deviation_factor: Annotated[float, msgspec.Meta(ge=0, le=10)] = msgspec.field(default=1.0, name="spread_factor")
    distortion_max_hz: Annotated[int, msgspec.Meta(ge=4500, le=8000)] = msgspec.field(
        default=8000, name="distortion_top"
    )
    network: NetworkConfig | None = None
    loss: LossWeights = LossWeights()
    optimizer: OptimizerConfig = msgspec.field(default=OptimizerConfig(), name="descent")
    adversarial: AdversarialConfig | None = None

    def __post_init__(self) -> None:
        is_waveform = isinstance(self.front_end, WaveformFrontEnd)
        if self.model_kind == "gmm":
            if is_waveform:
                raise ValueError("front end `waveform` needs a network: start from recipe `default`")
            self._validate_memory()
        elif not is_waveform:
            raise ValueError("a network needs front end `waveform`: for mixtures, start from recipe `bands`")

    @property
    def model_kind(self) -> ModelKind:
        """The kind of model that this recipe trains."""
        return "gmm" if self.network is None else "network"

    @property
    def ignored_sections(self) -> dict[str, str]:
        """The keys of the sections that this kind of model ignores, each with the error message for changing it."""
        return IGNORED_SECTIONS[self.model_kind]

    def get_back_off_threshold(self, head: str) -> float | None:
        """Return the estimate below which the tree of `head` uses its previous level, or None if it never does.

        The gain of Eq. 3.3 is positive, but a Gaussian's linear estimate of it need not be.
        """
        is_ratio = head == "gain" and isinstance(self.front_end, DualModeFrontEnd) and self.front_end.gain == "ratio"
        return MIN_GAIN if is_ratio and isinstance(self.memory, TreeMemory) and self.memory.back_off else None

    def _validate_memory(self) -> None:
        memory = self.memory
        if self.fine_tuning and not (isinstance(memory, ProjectionMemory) and len(self.front_end.heads) == 1):
            raise ValueError("`refinement` needs front end `bands` and memory `projection`")
        if isinstance(memory, DeltaMemory):
            self._validate_deltas(memory)
        if isinstance(memory, TreeMemory):
            self._validate_tree(memory)

    def _validate_deltas(self, memory: DeltaMemory) -> None:
        if isinstance(self.front_end, BandsFrontEnd):
            raise ValueError("front end `bands` has too many features for memory `deltas`: use memory `projection`")
        for key, delta_count, static_count in (
            ("narrow", memory.narrow, len(self.front_end.feature_columns)),
            ("high", memory.high, sum(map(len, self.front_end.heads.values()))),
        ):
            if delta_count > static_count:
                raise ValueError(
                    f"`memory.{key}` must be at most the front end's {static_count} static features,"
                    f" got {delta_count} deltas"
                )

    def _validate_tree(self, memory: TreeMemory) -> None:
        heads = self.front_end.heads
        if isinstance(self.front_end, BandsFrontEnd) and memory.dimensions is None:
            raise ValueError("a tree on front end `bands` needs `memory.dimensions`: start from `base: bands-tree`")
        for head in memory.heads:
            if head not in heads:
                raise ValueError(f"unknown head `{head}` in `memory.heads`: choose from {', '.join(heads)}")
            if (levels := memory.get_tree_config(head).levels) > memory.levels:
                raise ValueError(
                    f"`memory.heads.{head}.levels` must be at most `memory.levels` = {memory.levels}, got {levels}"
                )
