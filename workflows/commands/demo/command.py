"""`demo`: run the complete pipeline on a few minutes of bundled speech."""

import posixpath
from importlib.resources import files

from highband.pipeline.dsp.frames import NARROW_RATE
from highband.pipeline.metrics import perceptual
from highband.pipeline.simulation import channels
from highband.storage import corpora, paths, recipes
from highband.storage.audio import encoding
from highband.storage.datasets import models
from highband.workflows.commands.demo.options import DemoOptions
from highband.workflows.commands.demo.report import TREE_NOTE, build_layout
from highband.workflows.commands.evaluate.command import Evaluation, run_evaluate
from highband.workflows.commands.evaluate.options import EvaluateOptions
from highband.workflows.commands.extend.command import run_extend
from highband.workflows.commands.extend.options import ExtendOptions
from highband.workflows.commands.prepare.command import prepare_store
from highband.workflows.commands.report_directory import ReportDirectory
from highband.workflows.commands.train.command import run_train
from highband.workflows.commands.train.options import TrainOptions
from highband.workflows.execution import ClientLike, Job, run_job
from highband.workflows.options import accept_options

SPEECH_DIRECTORY = str(files("highband.storage") / "data" / "speech")
TRAIN_CORPUS = paths.join(SPEECH_DIRECTORY, "train")
TEST_CORPUS = paths.join(SPEECH_DIRECTORY, "test")


@accept_options(DemoOptions)
def demo(options: DemoOptions, client: ClientLike) -> Evaluation:
    """Prepare bundled speech, train a small tree, extend, and evaluate that tree and the bundled models.

    Returns
    -------
    dict
        The result of `evaluate`, with the report's path under ``report``.
    """
    return run_job("demo", run_demo, options, client)


async def run_demo(job: Job, options: DemoOptions) -> Evaluation:
    """Run `demo` within `job`."""
    directory = ReportDirectory(paths.make_absolute(options.output_directory), "evaluate")
    directory.check_writable()
    store_url = paths.join(directory.url, "features.zarr")
    tree_url = paths.join(directory.url, "demo-tree")
    narrowband_directory = paths.join(directory.url, "narrowband")

    await prepare_store(job, TRAIN_CORPUS, store_url, recipes.load_recipe("demo"), "train")
    tree_info = await run_train(job, TrainOptions(source=store_url, model=tree_url, held_out=TEST_CORPUS))
    _write_narrowband_files(narrowband_directory)
    for label, model_url in {"demo-tree": tree_url, "default": models.DEFAULT_MODEL}.items():
        extended_directory = paths.join(directory.url, f"extended-by-{label}")
        await run_extend(job, ExtendOptions(input=narrowband_directory, output=extended_directory, model=model_url))
    evaluate_options = EvaluateOptions(
        corpus=TEST_CORPUS, model=(*models.BUNDLED_MODELS, tree_url), report=directory.url
    )
    result = await run_evaluate(job, evaluate_options, build_layout(tree_info["hours"]))
    job.report_note(TREE_NOTE)
    result["report"] = directory.page_url
    return result


def _write_narrowband_files(directory: str) -> None:
    """Pass the test speech through a telephone channel into `directory`. Existing files are not replaced."""
    for file in corpora.list_recordings(TEST_CORPUS):
        url = paths.join(directory, f"{posixpath.splitext(file.name)[0]}.wav")
        if not paths.exists(url):
            segments = corpora.read_wideband_segments(file, perceptual.MAX_SAMPLES)
            encoding.write_audio(
                url, (channels.simulate_channel(segment, "phone") for segment in segments), rate=NARROW_RATE
            )
