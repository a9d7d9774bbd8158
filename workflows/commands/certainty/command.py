"""`certainty`: measure the information that the narrowband carries about the highband (chapter 4)."""

from contextlib import ExitStack
from typing import Any

from highband.pipeline.dsp.frames import FRAME_RATE
from highband.pipeline.errors import HighbandError
from highband.pipeline.information.spaces import FULL_FRONT_ENDS, FULL_NARROW_DIM
from highband.pipeline.recipe import Recipe
from highband.storage import paths
from highband.storage.corpora import Split
from highband.storage.datasets.features import FeatureStore
from highband.storage.outputs import locks
from highband.workflows.commands.certainty import report, summary
from highband.workflows.commands.certainty.estimates import MIN_FRAMES_PER_COMPONENT
from highband.workflows.commands.certainty.graph import StoresByFrontEnd, build_certainty_graph
from highband.workflows.commands.certainty.grid import CERTAINTY_GRIDS, CertaintyGrid, resolve_grid
from highband.workflows.commands.certainty.options import CertaintyOptions
from highband.workflows.commands.prepare import sources
from highband.workflows.commands.report_directory import ReportDirectory
from highband.workflows.execution import ClientLike, Job, gather, run_job
from highband.workflows.options import accept_options


@accept_options(CertaintyOptions)
def certainty(options: CertaintyOptions, client: ClientLike) -> dict[str, Any]:
    """Measure the mutual information, entropy, certainty and LSD bound in every feature space of chapter 4.

    Returns
    -------
    dict
        ``measurements`` has a row for each space and seed, and ``spaces`` has their means over seeds. Information and
        entropy are in bits, certainty is in percent, and bounds are in dB.
    """
    return run_job(f"certainty {sources.resolve_source(options.source)}", run_certainty, options, client)


async def run_certainty(job: Job, options: CertaintyOptions) -> dict[str, Any]:
    """Run `certainty` within `job`."""
    train_source, test_source = sources.resolve_source(options.source), sources.resolve_source(options.test)
    grid = resolve_grid(options.size, CERTAINTY_GRIDS)
    recipes = _select_recipes(train_source, test_source, grid)
    directory = ReportDirectory(paths.make_absolute(options.report), "certainty") if options.report else None
    if directory:
        directory.check_writable()
    with ExitStack() as stack:
        if options.cache:
            cache_directory = paths.make_absolute(options.cache)
        else:
            cache_directory = stack.enter_context(locks.lock_output(paths.make_absolute(options.report or "certainty")))
            job.check_worker_access(locks.get_lock_url(cache_directory))
        stores: list[StoresByFrontEnd] = await gather(
            _prepare_stores(job, train_source, recipes, cache_directory, "train"),
            _prepare_stores(job, test_source, recipes, cache_directory, "test"),
        )
        train, test = stores
        if (frame_count := min(store.frame_count for store in train.values())) < MIN_FRAMES_PER_COMPONENT:
            min_seconds, seconds = MIN_FRAMES_PER_COMPONENT / FRAME_RATE, frame_count / FRAME_RATE
            raise HighbandError(f"{train_source}: `source` must have at least {min_seconds:g} s, got {seconds:.1f} s")
        result = await _measure_grid(job, train, test, grid, cache_directory)
        if directory:
            sections = report.build_sections(result)
            directory.get_file("certainty.json").write_json(result)
            directory.write_page("Highband certainty", sections)
    return result


def _select_recipes(
    train_source: sources.ResolvedSource, test_source: sources.ResolvedSource, grid: CertaintyGrid
) -> list[Recipe]:
    """Return the recipe of whichever source is a store, or else a recipe for each front end that `grid` needs."""
    for source in (train_source, test_source):
        if recipe := sources.read_prepared_recipe(source):
            if recipe.front_end not in FULL_FRONT_ENDS.values():
                raise HighbandError(f"{source}: must be a corpus, or a store prepared with the recipe `mfcc` or `lsf`")
            return [recipe]
    front_ends = dict.fromkeys(front_end for case in grid.list_cases() for front_end in case.space.front_ends)
    return [Recipe(front_end=front_end) for front_end in front_ends]


async def _prepare_stores(
    job: Job, source: sources.ResolvedSource, recipes: list[Recipe], cache_directory: str, split: Split
) -> StoresByFrontEnd:
    """Return a store of `source` for each of `recipes`. A space joins stores by row, so their utterances must match."""
    stores: dict[Any, FeatureStore] = {}
    for recipe in recipes:
        labelled_job = job.with_label(f"{split} {recipe.front_end.__struct_config__.tag}")
        stores[recipe.front_end] = await sources.open_or_prepare_store(
            labelled_job, source, recipe, cache_directory, split
        )
    if len({store.lengths.tobytes() for store in stores.values()}) > 1:
        raise HighbandError(f"{source}: changed while it was being read: rerun the command")
    return stores


async def _measure_grid(
    job: Job, train: StoresByFrontEnd, test: StoresByFrontEnd, grid: CertaintyGrid, cache_directory: str
) -> dict[str, Any]:
    """Measure the cases of `grid` whose front ends are in `train`, and return the result of `certainty`."""
    cases = [case for case in grid.list_cases() if set(case.space.front_ends) <= set(train)]
    graph = build_certainty_graph(cases, train, test, grid, cache_directory)
    plotted_spaces = [space for name, space in cases if name == "static" and space.narrow_dim == FULL_NARROW_DIM]
    plotted_curves = [graph.curves[space.to_entropy_space(), 0] for space in plotted_spaces]  # Figure 4.2
    tasks = [*graph.measurements, *plotted_curves]
    with job.track_stage("certainty", len(graph.estimates), "estimates") as progress:
        values = await job.compute(tasks, graph.estimates, lambda _index, _value: progress.advance())
    measurements, curves = values[: len(graph.measurements)], values[len(graph.measurements) :]
    space_rows = summary.average_seeds(measurements)
    stores = [*train.values(), *test.values()]
    return {
        "verdict": summary.compare_feature_kinds(space_rows),
        "best": summary.find_best_spans(space_rows),
        "spaces": space_rows,
        "measurements": measurements,
        "curves": [
            {"space": f"{space.kind} ({space.high_dim}, {space.reference_dim})", "entropy": bits, "rms_db": distortion}
            for space, curve in zip(plotted_spaces, curves, strict=True)
            for bits, distortion in curve
        ],
        "failed": {url: message for store in stores for url, message in store.attributes["failed"].items()},
    }
