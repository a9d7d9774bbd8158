"""No command removes or replaces a file that it did not write."""

import os
import random
import shutil
from pathlib import Path

import pytest

from highband import HighbandError, workflows
from highband.storage import paths
from highband.storage.datasets import models
from highband.storage.outputs import locks
from tests.support import SPEECH, save_audio

RECIPE = {"base": "mfcc", "mixture": {"components": 1}}
SMALL_GRID = {"components": 1, "codebook_frames": 1000, "spans": [], "narrow": [], "high": []}

# Each output's name, and the neighbours that it would mean as a pattern or as a chain of URLs.
OUTPUTS = {"exp::v2/out": ["exp", "v2/out"], "out[1]": ["out1"], "o*t?": ["outs"], "{a,b} é%20#": ["a", "{a,b} é "]}
UNUSUAL_NAMES = [
    *(".git/HEAD", ".hidden", "notes/c/0", "c/9/9", "mine/zarr.json", "features/notes", "*", "[a]", "a::b", " "),
    *("-rf", "line\nbreak", "x.highband-partial", ".x.highband", "0.part", "0.npz", "x.wav", "scores.csv.bak"),
    os.fsdecode(b"latin-\xe9"),
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, narrow, client):
    directory = tmp_path_factory.mktemp("inputs")
    for name, count in {"corpus": 4, "one": 1}.items():
        (directory / name).mkdir()
        for path in sorted((SPEECH / "train").iterdir())[:count]:
            shutil.copy(path, directory / name)
    save_audio(directory / "calls" / "day" / "a.wav", narrow[:4000])
    workflows.prepare(directory / "corpus", directory / "store", recipe=RECIPE, client=client)
    workflows.train(directory / "store", directory / "model", client=client)
    (directory / "run.yaml").write_text(
        "variables: {out: , store: , seed: }\nfolder: $out\nsteps: [{do: train, name: m, source: $store, seed: $seed}]"
    )
    return directory


def run_prepare(inputs, output, variant, client):
    return workflows.prepare(inputs / "one", output, recipe=["mfcc", "lsf"][variant], client=client)


def run_train(inputs, output, variant, client):
    return workflows.train(inputs / "store", output, seed=variant, client=client)


def run_extend(inputs, output, variant, client):
    return workflows.extend(inputs / "calls", output, model=inputs / "model", strength=1 + variant, client=client)


def run_evaluate(inputs, output, variant, client):
    model = inputs / "model"
    return workflows.evaluate(
        inputs / "one", model=model, metrics=[], strength=1 + variant, report=output, client=client
    )


def run_certainty(inputs, output, variant, client):
    size = SMALL_GRID | {"seeds": 1 + variant}
    return workflows.certainty(inputs / "store", inputs / "store", size=size, report=output, client=client)


def run_workflow(inputs, output, variant, client):
    variables = {"out": str(output), "store": str(inputs / "store"), "seed": variant}
    return workflows.run(inputs / "run.yaml", overrides=variables, client=client)


def run_demo(inputs, output, variant, client):
    return workflows.demo(output, client=client)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_foreign_files(rng, directories):
    """Create files with unusual names in each of `directories`, and return their contents."""
    foreign_files = {}
    for directory in directories:
        for path in (directory / name for name in rng.sample(UNUSUAL_NAMES, 6)):
            path.parent.mkdir(parents=True, exist_ok=True)
            foreign_files[path] = rng.randbytes(rng.choice([0, 50]))
            path.write_bytes(foreign_files[path])
    return foreign_files


@pytest.mark.parametrize(
    ("seed", "command"),
    list(
        enumerate(
            [run_prepare, run_train, run_extend, run_evaluate, run_certainty, run_workflow, run_train, run_prepare]
        )
    ),
)
def test_foreign_files_are_kept(inputs, tmp_path, monkeypatch, client, seed, command):
    rng = random.Random(seed)
    name, neighbours = list(OUTPUTS.items())[seed % len(OUTPUTS)]
    output = tmp_path / name
    monkeypatch.chdir(tmp_path)
    foreign_files = create_foreign_files(rng, [tmp_path, *(tmp_path / neighbour for neighbour in neighbours)])

    command(inputs, output, 0, client)
    first = read_files(output)
    subdirectories = sorted({path.parent for path in first})
    work_directories = [Path(locks.get_work_directory(str(output))), output / ".highband-work"]
    foreign_files |= create_foreign_files(
        rng, [output, *rng.sample(subdirectories, min(len(subdirectories), 4)), *work_directories]
    )
    command(inputs, output, 1, client)

    after = read_files(tmp_path)
    assert any(after.get(path) != content for path, content in first.items()), "nothing was replaced"
    assert {path: after.get(path) for path in foreign_files} == foreign_files


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(
            (command, name)
            for command in (run_evaluate, run_demo)
            for name in ("scores.csv", "scores.json", "report.html")
        ),
        (run_certainty, "report.html"),
        (run_workflow, "settings.json"),
        (run_extend, "highband-log.jsonl"),
        (run_prepare, "notes.txt"),
        (run_train, "zarr.json"),
    ],
)
def test_foreign_file_stops_command_early(inputs, tmp_path, client, command, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(HighbandError, match=str(tmp_path)):
        command(inputs, tmp_path, 0, client)
    assert read_files(tmp_path) == {tmp_path / name: b"mine"}


def test_edited_output_is_kept(inputs, tmp_path, client):
    run_extend(inputs, tmp_path, 0, client)
    output = tmp_path / "day" / "a.wav"
    edited = bytearray(output.read_bytes())
    edited[4000:6000] = bytes(2000)
    output.write_bytes(edited)
    assert list(run_extend(inputs, tmp_path, 1, client)["failed"]) == [str(inputs / "calls" / "day" / "a.wav")]
    assert output.read_bytes() == edited


def test_link_to_model_is_kept(inputs, tmp_path, client):
    shutil.copytree(inputs / "model", tmp_path / "v1")
    (tmp_path / "latest").symlink_to("v1")
    run_train(inputs, tmp_path / "latest", 1, client)
    assert (tmp_path / "latest").is_symlink()
    assert workflows.info(tmp_path / "v1")["seed"] == 1


def test_glob_characters_in_url_are_literal(inputs, tmp_path):
    bucket = f"memory:/{tmp_path}"
    foreign = ["model1/zarr.json", "model1/feature_mean/c/0", "model[1]/.git/c/0"]
    for name in foreign:
        paths.write_bytes(paths.join(bucket, name), b"mine")
    url = paths.join(bucket, "model[1]")
    for _ in range(2):
        with locks.lock_output(url) as work_directory:
            models.save_model(models.load(inputs / "model"), url, work_directory)
    assert [paths.read_bytes(paths.join(bucket, name)) for name in foreign] == [b"mine"] * 3
    assert workflows.info(url)["levels"] == workflows.info(inputs / "model")["levels"]
