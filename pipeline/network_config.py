"""The recipe sections ``network``, ``loss``, ``descent`` and ``adversarial``: a network and its training."""

from typing import Annotated

import msgspec

from highband.pipeline.settings import Settings

type UnitCount = Annotated[int, msgspec.Meta(ge=1, le=1024)]
type LossWeight = Annotated[float, msgspec.Meta(ge=0, le=1000)]


class NetworkConfig(Settings, frozen=True):
    """The size of the recurrent network, and the kind of its synthesiser.

    Attributes
    ----------
    layer_count
        The number of residual layers.
    width
        The size of the residual stream that each layer adds to.
    recurrent_size
        Recurrent units per layer.
    hidden_size
        ReLU units per layer.
    has_noise_excitation
        Whether the synthesiser mixes noise into the highband, and has a gate that passes tones unchanged.
    """

    layer_count: Annotated[int, msgspec.Meta(ge=1, le=8)] = msgspec.field(default=2, name="layers")
    width: UnitCount = 96
    recurrent_size: UnitCount = msgspec.field(default=64, name="memory")
    hidden_size: UnitCount = msgspec.field(default=128, name="hidden")
    has_noise_excitation: bool = msgspec.field(default=False, name="noise")


class LossWeights(Settings, frozen=True):
    """The loss per unit of each score. `models.network.loss.compute_scores` defines the scores."""

    pesq: LossWeight = 2.0
    pesq_degradation: LossWeight = msgspec.field(default=1.5, name="pesq_harm")
    estoi: LossWeight = 8.0
    estoi_degradation: LossWeight = msgspec.field(default=50.0, name="estoi_harm")
    visqol: LossWeight = 2.5
    lsd: LossWeight = 1.8
    envelope_db: LossWeight = 0.11
    join_db: LossWeight = 0.02
    hiss_db: LossWeight = 0.005
    kept_db: LossWeight = 0.03
    fricative_db: LossWeight = 0.026
    tone_db: LossWeight = 0.0


class AdversarialConfig(Settings, frozen=True):
    """Training against spectrogram discriminators, which makes the highband as irregular as a real one.

    Attributes
    ----------
    weight, feature_matching_weight
        The loss per unit of the adversarial and the feature-matching terms.
    width
        Channels per layer of each discriminator.
    segment_count
        How many segments of each batch the discriminators see, if it has that many.
    learning_rate
        The peak of the discriminators' schedule.
    min_hz
        Below this frequency the discriminators see the input in place of either signal. They could otherwise tell
        the two apart by the codec's noise and the line's response, which the network cannot undo.
    """

    weight: LossWeight = 6.0
    feature_matching_weight: LossWeight = msgspec.field(default=6.0, name="feature_matching")
    width: UnitCount = 128
    segment_count: Annotated[int, msgspec.Meta(ge=1, le=256)] = msgspec.field(default=4, name="segments")
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=0.1)] = msgspec.field(default=5e-4, name="rate")
    min_hz: Annotated[int, msgspec.Meta(ge=0, le=4000)] = 3400


class OptimizerConfig(Settings, frozen=True):
    """The hyperparameters of a network's training by local SGD.

    Attributes
    ----------
    step_count, epoch_count
        Training stops after `step_count` steps or `epoch_count` passes over the feature store, whichever comes first.
    batch_size
        Segments per step and replica.
    replica_count
        Parallel tasks. Each takes every step on its own batches, and their weights are averaged after each round.
    learning_rate
        The peak of the schedule.
    weight_decay
        Decoupled weight decay, of the matrices only.
    """

    step_count: Annotated[int, msgspec.Meta(ge=1, le=10_000_000)] = msgspec.field(default=18_000, name="steps")
    epoch_count: Annotated[float, msgspec.Meta(gt=0, le=10_000)] = msgspec.field(default=20.0, name="passes")
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=256)] = msgspec.field(default=12, name="pieces")
    replica_count: Annotated[int, msgspec.Meta(ge=1, le=256)] = msgspec.field(default=1, name="replicas")
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=0.1)] = msgspec.field(default=3e-3, name="rate")
    weight_decay: Annotated[float, msgspec.Meta(ge=0, le=1)] = msgspec.field(default=0.03, name="decay")


ADAPTATION_OPTIMIZER = OptimizerConfig(step_count=3000, epoch_count=4, batch_size=4, learning_rate=5e-4, weight_decay=0)
ADAPTATION_PESQ_FACTOR = 2.6
"""Multiplies PESQ's loss weight in adaptation, which would otherwise only raise the level of the highband."""
