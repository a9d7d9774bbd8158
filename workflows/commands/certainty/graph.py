"""The Dask graph of `certainty`: a task for each distinct estimate, and one for each case and seed that combines them.

    mutual information ---.
    rate distortion ------+--> a case's measurement
    differential entropy -'

Cases with equal vectors share estimates. No estimate depends on another, so all can run in parallel.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from dask.delayed import Delayed

from highband.pipeline.frontends.lsf import LsfFrontEnd
from highband.pipeline.frontends.mfcc import MfccFrontEnd
from highband.pipeline.information.certainty import compute_certainties, compute_lsd_bounds
from highband.pipeline.information.entropy import RateDistortionPoint
from highband.pipeline.information.spaces import FeatureSpace
from highband.storage import outputs, paths
from highband.storage.datasets.features import FeatureStore
from highband.storage.outputs import results
from highband.workflows.commands.certainty import estimates
from highband.workflows.commands.certainty.estimates import PartitionsByFrontEnd
from highband.workflows.commands.certainty.grid import CertaintyCase, CertaintyGrid
from highband.workflows.execution import build_task
from highband.workflows.reporting.tables import Row

type StoresByFrontEnd = Mapping[LsfFrontEnd | MfccFrontEnd, FeatureStore]
type SerializedCurve = Sequence[Sequence[float]]  # rate-distortion points as JSON arrays
type EstimateTasks = dict[tuple[FeatureSpace, int], Delayed]  # by space and seed

MAX_TEST_FRAMES = 200_000


class CertaintyGraph(NamedTuple):
    """A lazy row for each case and seed, the lazy rate-distortion `curves`, and all `estimates`, with the curves."""

    measurements: list[Delayed]
    curves: EstimateTasks
    estimates: list[Delayed]


def build_certainty_graph(
    cases: Sequence[CertaintyCase],
    train: StoresByFrontEnd,
    test: StoresByFrontEnd,
    grid: CertaintyGrid,
    cache_directory: str,
) -> CertaintyGraph:
    """Return the lazy measurements of `cases`. Each estimate is cached in `cache_directory`."""

    def build_tasks(
        name: str,
        estimate: Callable[..., Any],
        spaces: Iterable[FeatureSpace],
        samples: list[tuple[StoresByFrontEnd, int]],
        settings: Sequence[float] = (),
    ) -> EstimateTasks:
        """Build ``estimate(*partitions, space=..., seed=...)``, with a partition for each (stores, frame count).

        `settings` must hold everything else that the estimate depends on, because it is part of the cache key.
        """
        tasks = {}
        for space in dict.fromkeys(spaces):
            partitions = [_sample_stores(stores, space, frame_count) for stores, frame_count in samples]
            sample_keys = [(_list_store_keys(stores, space), frame_count) for stores, frame_count in samples]
            for seed in range(grid.seeds):
                cache_key = outputs.compute_cache_key("measurement", name, space, sample_keys, settings, seed)
                url = paths.join(cache_directory, "estimates", f"{cache_key}.json")
                compute = partial(estimate, *partitions, space=space, seed=seed)
                tasks[space, seed] = build_task(name, results.load_or_compute, url, cache_key, compute)
        return tasks

    def build_gmm_tasks(name: str, estimate: Callable[..., float], spaces: Iterable[FeatureSpace]) -> EstimateTasks:
        samples = [(train, grid.mixture_frames), (test, MAX_TEST_FRAMES)]
        return build_tasks(name, partial(estimate, grid=grid), spaces, samples, [grid.components, grid.tolerance])

    spaces = [case.space for case in cases]
    reference_spaces = [space.to_reference_space() for space in spaces if space.kind == "mfcc"]
    entropy_spaces = [*map(FeatureSpace.to_entropy_space, spaces), *reference_spaces]
    codebook_sample = (train, grid.codebook_frames)
    # A curve is a single task, since each codebook is split from the previous one (section 4.3.2).
    curves = build_tasks("rate distortion", estimates.estimate_rate_distortion, entropy_spaces, [codebook_sample])
    joint_spaces = map(FeatureSpace.to_information_space, spaces)
    information = build_gmm_tasks("mutual information", estimates.estimate_mutual_information, joint_spaces)
    entropies = build_gmm_tasks("differential entropy", estimates.estimate_differential_entropy, reference_spaces)

    def build_measurement(case: CertaintyCase, seed: int) -> Delayed:
        inputs = [information[case.space.to_information_space(), seed], curves[case.space.to_entropy_space(), seed]]
        if (reference := (case.space.to_reference_space(), seed)) in entropies:
            inputs += [curves[reference], entropies[reference]]
        return build_task("measure certainty", _combine_estimates, case, seed, *inputs)

    measurements = [build_measurement(case, seed) for case in cases for seed in range(grid.seeds)]
    return CertaintyGraph(measurements, curves, [*curves.values(), *information.values(), *entropies.values()])


def _sample_stores(stores: StoresByFrontEnd, space: FeatureSpace, frame_count: int) -> PartitionsByFrontEnd:
    return {front_end: stores[front_end].take_sample(frame_count) for front_end in space.front_ends}


def _list_store_keys(stores: StoresByFrontEnd, space: FeatureSpace) -> list[str]:
    return [stores[front_end].attributes["origin"] for front_end in space.front_ends]


def _combine_estimates(
    case: CertaintyCase,
    seed: int,
    information_bits: float,
    curve: SerializedCurve,
    reference_curve: SerializedCurve = (),
    differential_bits: float | None = None,
) -> Row:
    """Return one row of ``measurements``. Only an MFCC space has the last two arguments, and therefore bounds."""
    space = case.space
    row: Row = {"case": case.name, "kind": space.kind, "dimensions": space.dimensions, "span": space.span, "seed": seed}
    row |= {"information": information_bits} | compute_certainties(space, information_bits, _parse_curve(curve))
    if differential_bits is not None:
        row |= compute_lsd_bounds(space, row["certainty"], _parse_curve(reference_curve), differential_bits)
    return row


def _parse_curve(curve: SerializedCurve) -> list[RateDistortionPoint]:
    return [RateDistortionPoint(*point) for point in curve]
