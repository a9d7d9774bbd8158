"""The grid that `certainty` measures: its feature spaces, seeds, mixture size and sample sizes."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from highband.pipeline.information.spaces import FULL_FRONT_ENDS, FeatureKind, FeatureSpace
from highband.pipeline.settings import PositiveInt, Settings
from highband.storage import config
from highband.workflows.commands.certainty import published
from highband.workflows.commands.certainty.options import SizeSource

MAX_SWEEP_LENGTH = 32  # values in one list of a grid
type Dimensions = tuple[int, int, int, int, int]
type DimensionPair = tuple[Dimensions, Dimensions]  # without deltas, and with them
type SeedCount = Annotated[int, Meta(ge=1, le=32)]
type Spans = Annotated[tuple[Annotated[int, Meta(ge=1, le=100)], ...], Meta(max_length=MAX_SWEEP_LENGTH)]

# Table 4.3: Dim(X, delta X, Y, delta Y, Y ref) without deltas, and with them appended (A) or substituted (S).
DELTA_CASES: dict[str, DimensionPair] = {
    "A-1": ((5, 0, 4, 0, 4), (5, 5, 4, 0, 4)),
    "A-2": ((5, 0, 4, 0, 4), (5, 5, 4, 4, 4)),
    "S-1": ((10, 0, 4, 0, 4), (5, 5, 4, 0, 4)),
    "S-2": ((10, 0, 7, 0, 7), (5, 5, 4, 4, 7)),
}
# Figure 5.4: certainty about the static highband, from a mixture fitted without its deltas, or with them.
MARGINALIZED_CASES: dict[str, DimensionPair] = {
    "Eq. 5.9": ((5, 0, 4, 0, 7), (5, 5, 4, 0, 7)),
    "Eq. 5.10": ((5, 0, 4, 0, 7), (5, 5, 4, 4, 7)),
}
# Figure 1 of the conference paper, which defines no reference. Cepstra are only truncated, so theirs keeps all six.
PAPER_CASE: dict[FeatureKind, DimensionPair] = {
    "lsf": ((10, 0, 6, 0, 6), (5, 5, 3, 3, 3)),
    "mfcc": ((10, 0, 6, 0, 6), (5, 5, 3, 3, 6)),
}
# The search of section 5.3 divides these dimensions between static features and deltas.
SEARCH_NARROW_DIM = 10
SEARCH_HIGH_DIM = 8
SEARCH_REFERENCE_DIM = 7


class CertaintyCase(NamedTuple):
    """A space in the experiment `name`: ``static``, ``paper``, ``search``, or a key of the case tables above."""

    name: str
    space: FeatureSpace


class CertaintyGrid(Settings, frozen=True):
    """The fields of the option ``size``. The defaults are the grid ``quick``.

    Attributes
    ----------
    seeds : int
        The number of seeds.
    components, tolerance
        The maximum number of Gaussians in a mixture, and EM's convergence threshold.
    mixture_frames, codebook_frames : int
        The maximum number of training frames for a mixture, and for a codebook.
    spans : tuple of int
        The deltas' half-widths L in frames, for every case except the search.
    narrow, high, search_spans : tuple of int
        The values of p, q and L in the search of section 5.3.
    """

    seeds: SeedCount = 2
    components: Annotated[int, Meta(ge=1, le=4096)] = 128
    tolerance: Annotated[float, Meta(gt=0, le=1)] = 1e-3
    mixture_frames: PositiveInt = 200_000
    codebook_frames: PositiveInt = 400_000
    spans: Spans = (2, 4, 8, 16, 30)
    narrow: tuple[Literal[5, 6, 7, 8, 9], ...] = (6, 8)
    high: tuple[Literal[4, 5, 6, 7], ...] = (4, 6)
    search_spans: Spans = (4, 8, 16)

    def list_cases(self) -> list[CertaintyCase]:
        """Return every space to measure, once for each experiment that includes it."""
        return list(dict.fromkeys([*self._iter_fixed_cases(), *self._iter_search_cases()]))

    def _iter_fixed_cases(self) -> Iterator[CertaintyCase]:
        for kind in FULL_FRONT_ENDS:
            yield from (CertaintyCase("static", space) for space in published.TABLE_4_2 if space.kind == kind)
            for name, dimensions in (DELTA_CASES | {"paper": PAPER_CASE[kind]}).items():
                yield from self._iter_span_cases(name, kind, dimensions)
        for name, dimensions in MARGINALIZED_CASES.items():
            yield from self._iter_span_cases(name, "mfcc", dimensions, is_marginalized=True)

    def _iter_span_cases(
        self, name: str, kind: FeatureKind, dimensions: DimensionPair, *, is_marginalized: bool = False
    ) -> Iterator[CertaintyCase]:
        static, dynamic = dimensions
        yield CertaintyCase(name, FeatureSpace(kind, *static))
        yield from (CertaintyCase(name, FeatureSpace(kind, *dynamic, span, is_marginalized)) for span in self.spans)

    def _iter_search_cases(self) -> Iterator[CertaintyCase]:
        for narrow, high, span in product(self.narrow, self.high, self.search_spans):
            dimensions = (narrow, SEARCH_NARROW_DIM - narrow, high, SEARCH_HIGH_DIM - high, SEARCH_REFERENCE_DIM)
            yield CertaintyCase("search", FeatureSpace("mfcc", *dimensions, span, is_marginalized=True))  # Eq. 5.11


FULL_GRID_SPANS = (1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25, 30)
CERTAINTY_GRIDS = {
    "quick": CertaintyGrid(),
    "full": CertaintyGrid(
        seeds=4,
        tolerance=1e-5,
        mixture_frames=2_000_000,
        codebook_frames=4_000_000,
        spans=FULL_GRID_SPANS,
        narrow=(5, 6, 7, 8, 9),
        high=(4, 5, 6, 7),
        search_spans=FULL_GRID_SPANS,
    ),
}


def resolve_grid[G: Settings](size: SizeSource, named_grids: Mapping[str, G]) -> G:
    """Return the grid that the option `size` names, or validate its fields as a grid of the type of `named_grids`."""
    if isinstance(size, str):
        return named_grids[size]
    return config.validate_settings(size, type(named_grids["quick"]), "size")
