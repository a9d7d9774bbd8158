"""Golden outputs: numbers that must not change unless their stage's entry in `ALGORITHM_VERSIONS` does.

After incrementing a version, record the new numbers with ``python -m tests.storage.outputs.golden``. That keeps the
numbers of every stage whose version is unchanged.

An array is summarized by random projections. Their relative error estimates the array's own, so a change anywhere in
it shows, while the rounding of another CPU stays far below the tolerances.
"""

import json
import shutil
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray
from scipy import signal

import highband
from highband import workflows
from highband.pipeline.models.network.estimator import convert_weights
from highband.storage import recipes
from tests.support import SPEECH
lazy from highband.storage.outputs.cache_keys import ALGORITHM_VERSIONS

GOLDEN_PATH = Path(__file__).with_name("golden.json")
ARCHIVE_DIRECTORY = Path(__file__).parents[1] / "datasets"
PROJECTION_COUNT = 8
DISCRIMINANT_CLASS_COUNT = 96
TOLERANCES = {"features": 1e-3, "training": 2e-2, "extension": 1e-3, "measurement": 1e-3}

FIXED_MODELS = ["1/lsf", "1/delta", "1/bands", "2/tree", "2/network"]  # by format, so no retraining affects them
SCORES = ["lsd", "envelope_db", "join_db", "kept_db", "lsd_mrs", "lsd_rms", "itakura"]
G712 = {"kind": "g712", "codec": "none"}  # a codec's quantizer would amplify rounding differences
TRAINING_RECIPES = {
    "tree": {
        "base": "tree",
        "mixture": {"components": 2, "tolerance": 1e-2},
        "memory": {"levels": 1, "children": 2},
    },
    "bands": {
        "base": "bands",
        "channel": G712,
        "mixture": {"components": 2, "tolerance": 1e-2},
        "memory": {"dimensions": 4},
        "refinement": {"steps": 200, "max_rounds": 1},
    },
    "network": {
        "base": "low-distortion",
        "channel": G712,
        "network": {"layers": 1, "width": 8, "memory": 4, "hidden": 8},
        "descent": {"steps": 10, "pieces": 1, "rate": 0.03},
    },
}


def create_inputs(directory):
    """Fill `directory` with the stored models of each format, and a corpus of about a minute."""
    for version in "12":
        with zipfile.ZipFile(ARCHIVE_DIRECTORY / f"format-{version}.zip") as archive:
            archive.extractall(directory / version)
    (directory / "corpus").mkdir()
    for path in sorted((SPEECH / "train").iterdir())[::3]:
        shutil.copy(path, directory / "corpus")
    return directory


def project_values(values):
    """Return random projections of `values`. The legacy generator's stream is the same in every version of NumPy."""
    values = np.ravel(values).astype(float)
    return (np.random.RandomState(0).standard_normal((PROJECTION_COUNT, len(values))) @ values).tolist()


def project_bands(name, audio):
    """Project each half of the spectrum of `audio` separately, since the highband is far quieter."""
    lower, upper = np.array_split(np.fft.rfft(audio * signal.get_window("hann", len(audio))), 2)
    return {f"{name} lower band": project_values(lower.real), f"{name} upper band": project_values(upper[100:].real)}


def compute_features(directory, client):
    summaries = {}
    for name in ("mfcc", "lsf", "bands", "default"):
        store = directory / f"{name}.store"
        workflows.prepare(directory / "2/one", store, recipe={"base": name, "channel": G712}, client=client)
        for variable, values in xarray.open_zarr(store, chunks=None).data_vars.items():
            summaries[f"{name} {variable}"] = project_values(values.values)
    for name in ("bands", "default"):  # their random telephone channels, by means that codecs' rounding barely moves
        store = directory / f"{name}.augmented"
        workflows.prepare(directory / "2/one", store, recipe=name, client=client)
        features = xarray.open_zarr(store, chunks=None).features.values.astype(float)
        summaries[f"{name} augmented"] = project_values(np.sqrt(np.mean(features**2, axis=0)))
    return summaries


def quantize_targets(store):
    """Give `store` one distinct target for each class of the discriminant analysis.

    Otherwise k-means finds those classes, and with so many, rounding decides which local optimum it reaches.
    """
    frames = np.array_split(np.arange(store.sizes["frame"]), DISCRIMINANT_CLASS_COUNT)
    representatives = np.concatenate([np.full(len(block), block[len(block) // 2]) for block in frames])
    return store.assign(targets=store.targets.copy(data=store.targets.values[representatives]))


def compute_training(directory, client):
    narrow = np.load(directory / "2/audio.npz")["narrow"]
    workflows.prepare(directory / "corpus", directory / "store", recipe=TRAINING_RECIPES["bands"], client=client)
    sources = {
        "tree": directory / "corpus",
        "bands": quantize_targets(xarray.open_zarr(directory / "store", chunks=None)),
        "network": SPEECH / "test",
    }
    for name, source in sources.items():
        workflows.train(source, directory / name, recipe=TRAINING_RECIPES[name], client=client)
    workflows.train(SPEECH / "test", directory / "adapted", start=directory / "2/tree", client=client)
    summaries = {}
    for name in [*sources, "adapted"]:
        summaries |= project_bands(name, highband.extend(narrow, highband.load(directory / name)))
    for name, weights in xarray.open_zarr(directory / "network", chunks=None).data_vars.items():
        summaries[name] = project_values(weights.values)
    return summaries


def add_noise_excitation(model):
    recipe = recipes.apply_changes(model.recipe, {"network.noise": True})
    return replace(model, recipe=recipe, weights=convert_weights(model.weights, model.recipe.network, recipe.network))


def compute_extension(directory, client):
    narrow = np.load(directory / "2/audio.npz")["narrow"]
    summaries = {}
    for name in FIXED_MODELS:
        model = highband.load(directory / name)
        summaries |= project_bands(name, highband.extend(narrow, model))
        summaries |= project_bands(f"{name} bright", highband.extend(narrow, model, 1.5))
    summaries |= project_bands("noise excitation", highband.extend(narrow, add_noise_excitation(model)))
    upsampled = signal.resample_poly(narrow, 2, 1)
    return summaries | project_bands("16 kHz input", highband.extend(upsampled, model, rate=16000))


def compute_measurement(directory, client):
    result = workflows.evaluate(directory / "2/one", model=directory / "2/tree", metrics=[], client=client)
    return {score: [row[score] for row in result["files"] if row["system"] != "upsampled"] for score in SCORES}


STAGES = {
    "features": compute_features,
    "training": compute_training,
    "extension": compute_extension,
    "measurement": compute_measurement,
}


def compute_relative_errors(actual, expected):
    """Return the relative error of each summary in `expected`."""
    return {
        name: float(np.linalg.norm(np.subtract(actual[name], values)) / np.linalg.norm(values))
        for name, values in expected.items()
    }


def format_golden(golden):
    """Return `golden` as JSON, with one summary on each line."""
    stages = []
    for stage, record in golden.items():
        lines = [
            f'"{name}": [{", ".join(f"{value:.7g}" for value in values)}]'
            for name, values in record["summaries"].items()
        ]
        stages.append(f'"{stage}": {{"version": {record["version"]}, "summaries": {{\n  {",\n  ".join(lines)}\n}}}}')
    return "{\n" + ",\n".join(stages) + "\n}\n"


def main():
    golden = json.loads(GOLDEN_PATH.read_text())
    with tempfile.TemporaryDirectory() as temporary_directory, workflows.connect() as client:
        directory = create_inputs(Path(temporary_directory))
        for stage, version in ALGORITHM_VERSIONS.items():
            if golden[stage]["version"] != version:
                golden[stage] = {"version": version, "summaries": STAGES[stage](directory, client)}
    GOLDEN_PATH.write_text(format_golden(golden))


if __name__ == "__main__":
    main()
