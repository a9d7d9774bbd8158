"""The feature spaces of chapter 4, and the quantization distortion in each.

X is a narrowband vector and Y a highband vector; either may include deltas. Distortion is measured on a static highband
*reference* vector, so that spaces of different dimensions are comparable (section 4.3.3).
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from highband.pipeline.dsp import lpc
from highband.pipeline.dsp.frames import DB_PER_LOG_POWER
from highband.pipeline.frontends.lsf import LsfFrontEnd
from highband.pipeline.frontends.mfcc import MfccFrontEnd
from highband.pipeline.information.quantization import Codebook, compute_centroids
from highband.pipeline.memory import DeltaMemory, Frames
from highband.pipeline.metrics import distortions
from highband.pipeline.typing import Array

type FeatureKind = Literal["lsf", "mfcc"]
type FramesByFrontEnd = Mapping[LsfFrontEnd | MfccFrontEnd, Frames]  # the same utterances, analyzed by each front end

FULL_NARROW_DIM = 10  # static features, including the energy
REDUCED_NARROW_DIM = 5
FULL_FRONT_ENDS: dict[FeatureKind, LsfFrontEnd | MfccFrontEnd] = {"lsf": LsfFrontEnd(), "mfcc": MfccFrontEnd()}
REDUCED_LSF = LsfFrontEnd(narrow=REDUCED_NARROW_DIM, high=4)
# The thesis uses highband dimensions 7 and 4, and the conference paper 6 and 3.
FRONT_ENDS_BY_HIGH_DIM: dict[FeatureKind, dict[int, LsfFrontEnd | MfccFrontEnd]] = {
    "lsf": {
        7: LsfFrontEnd(),
        6: LsfFrontEnd(high=6),
        4: REDUCED_LSF,
        3: LsfFrontEnd(narrow=REDUCED_NARROW_DIM, high=3),
    },
    "mfcc": {
        7: MfccFrontEnd(),
        6: MfccFrontEnd(high=6, high_filters=6),
        4: MfccFrontEnd(narrow=REDUCED_NARROW_DIM, high=4, high_filters=4),
    },
}
MAX_DISTORTION_FRAMES = 30_000  # enough to estimate a codebook's mean distortion


def _compute_mel_unit_db(front_end: MfccFrontEnd) -> float:
    return float(
        DB_PER_LOG_POWER / np.sqrt(front_end.high_filters) / front_end.highband_filterbank.db_per_cepstral_distance
    )


# The thesis evaluates entropies at "1 dB" under two definitions. As RMS differences over 4-8 kHz, these are:
LSF_UNIT_DB = float(np.sqrt(2))  # 1.41 dB (Eq. 3.21)
MFCC_UNIT_DB = _compute_mel_unit_db(MfccFrontEnd())  # 2.16 dB (Eq. 4.25)


class SpaceFrontEnds(NamedTuple):
    """The front ends that compute X, Y and the reference vector."""

    narrow: LsfFrontEnd | MfccFrontEnd
    high: LsfFrontEnd | MfccFrontEnd
    reference: LsfFrontEnd | MfccFrontEnd


class FeatureSpace(NamedTuple):
    """A feature space: Dim(X, delta X, Y, delta Y, Y ref) in the notation of Table 4.3.

    Attributes
    ----------
    span : int
        The deltas' half-width L in frames, or 0 without deltas.
    is_marginalized : bool
        Whether delta Y is marginalized after fitting, so that certainty refers to the static Y alone (Eq. 5.10).
    """

    kind: FeatureKind
    narrow_dim: int
    narrow_delta_dim: int
    high_dim: int
    high_delta_dim: int
    reference_dim: int
    span: int = 0
    is_marginalized: bool = False

    @property
    def dimensions(self) -> str:
        """The five dimensions in the thesis's notation, such as ``(10, 0, 7, 0, 7)``."""
        return str((self.narrow_dim, self.narrow_delta_dim, self.high_dim, self.high_delta_dim, self.reference_dim))

    @property
    def front_ends(self) -> SpaceFrontEnds:
        """The front end of each vector. Cepstra can be truncated, but fewer LSFs require a lower LP order."""
        reference = FRONT_ENDS_BY_HIGH_DIM[self.kind][self.reference_dim]
        if self.kind == "mfcc":
            return SpaceFrontEnds(narrow=FULL_FRONT_ENDS["mfcc"], high=reference, reference=reference)
        narrow = REDUCED_LSF if self.narrow_dim == REDUCED_NARROW_DIM else FULL_FRONT_ENDS["lsf"]
        return SpaceFrontEnds(narrow, FRONT_ENDS_BY_HIGH_DIM["lsf"][self.high_dim], reference)

    @property
    def unit_db(self) -> float:
        """The RMS difference that equals the thesis's 1 dB in this space (Eq. 3.21 or 4.25)."""
        reference = self.front_ends.reference
        return _compute_mel_unit_db(reference) if isinstance(reference, MfccFrontEnd) else LSF_UNIT_DB

    def to_information_space(self) -> FeatureSpace:
        """Return the canonical space among those with this X and Y, which have equal mutual information."""
        return self._replace(reference_dim=self.high_dim) if self.kind == "lsf" else self

    def to_entropy_space(self) -> FeatureSpace:
        """Return the canonical space among those with this Y and reference, which have equal entropy."""
        if self.high_delta_dim == 0 or self.is_marginalized:
            return FeatureSpace(self.kind, FULL_NARROW_DIM, 0, self.high_dim, 0, self.reference_dim)
        return self._replace(narrow_dim=FULL_NARROW_DIM, narrow_delta_dim=0)

    def to_reference_space(self) -> FeatureSpace:
        """Return the space whose Y is this space's reference vector."""
        return FeatureSpace(self.kind, FULL_NARROW_DIM, 0, self.reference_dim, 0, self.reference_dim)

    def extract_narrow_vectors(self, frames_by_front_end: FramesByFrontEnd) -> Array:
        """Return X, of shape ``(frame, narrow_dim + narrow_delta_dim)``."""
        frames = frames_by_front_end[self.front_ends.narrow]
        return self._append_deltas(frames.features[:, : self.narrow_dim], self.narrow_delta_dim, frames)

    def extract_high_vectors(self, frames_by_front_end: FramesByFrontEnd) -> Array:
        """Return Y, of shape ``(frame, high_dim + high_delta_dim)``: the energy, the envelope shape, then the deltas.

        An LSF vector's energy is in bels, so that it contributes to LSD about as much as an angle does.
        """
        frames = frames_by_front_end[self.front_ends.high]
        _gain, *shape, energy = frames.targets.T
        if self.kind == "lsf":
            energy = energy * np.float32(DB_PER_LOG_POWER / 10)
        static = np.column_stack([energy, *shape])[:, : self.high_dim]
        return self._append_deltas(static, self.high_delta_dim, frames)

    def _append_deltas(self, static: Array, delta_dim: int, frames: Frames) -> Array:
        if delta_dim == 0:
            return static
        return np.hstack([static, DeltaMemory(span=self.span).compute_deltas(static[:, :delta_dim], frames)])


def build_distortion_function(
    space: FeatureSpace, frames_by_front_end: FramesByFrontEnd
) -> Callable[[Codebook], float]:
    """Return a function that measures a codebook trained on the Y of `frames_by_front_end` (Eq. 4.22).

    The distortion is the mean RMS difference in dB between each frame's reference vector and its cell's mean.
    """
    references = space.to_reference_space().extract_high_vectors(frames_by_front_end)
    stride = 1 + len(references) // MAX_DISTORTION_FRAMES
    build_distance_function = _build_lsf_distance if space.kind == "lsf" else _build_cepstral_distance
    compute_distances_db = build_distance_function(references[::stride])

    def compute_distortion(codebook: Codebook) -> float:
        cell_means = compute_centroids(references, codebook.labels, len(codebook.codewords))
        return float(compute_distances_db(cell_means[codebook.labels[::stride]]).mean())

    return compute_distortion


def _build_cepstral_distance(references: Array) -> Callable[[Array], Array]:
    """The DCT is orthonormal, so the distance between cepstra equals that between their log mel spectra."""
    filter_count = references.shape[1]
    return lambda quantized: np.linalg.norm(quantized - references, axis=1) * DB_PER_LOG_POWER / np.sqrt(filter_count)


def _build_lsf_distance(references: Array) -> Callable[[Array], Array]:
    reference_envelopes = _compute_lsf_envelopes(references)
    return lambda quantized: (
        distortions.compute_lsd(reference_envelopes, _compute_lsf_envelopes(quantized)) * LSF_UNIT_DB
    )


def _compute_lsf_envelopes(vectors: Array) -> Array:
    energy_bels = vectors[:, 0].astype(float)
    return lpc.compute_envelope(FULL_FRONT_ENDS["lsf"].convert_to_lpc(vectors[:, 1:]), 10.0**energy_bels)
