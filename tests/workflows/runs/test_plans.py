"""Validating and resolving workflow files."""

import pytest

from highband import HighbandError
from highband.storage.datasets.models import BUNDLED_MODELS
from highband.workflows import run
from highband.workflows.runs.plans import load_plan


@pytest.mark.parametrize("text", ["010", "1.10", "no", "null", "1e3", "[2024]", "2026-02-30", "$seed"])
def test_override_takes_field_type(workflow_writer, tmp_path, text):
    (tmp_path / text).mkdir()
    file = workflow_writer({"do": "train", "source": "$corpus", "seed": "$seed"}, variables={"corpus": 1, "seed": "x"})
    (step,) = load_plan(file, {"corpus": text, "seed": "010"}).steps
    assert (step.source, step.seed) == (str(tmp_path / text), 10)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"do": "trian"}, "did you mean `train`"),
        ({"do": "train", "sorce": "."}, "did you mean `source`"),
        ({"do": "train", "source": "nowhere"}, "does not exist"),
        ({"do": "train", "source": ".", "cluster": "tcp://ann:s3cret@127.0.0.1:1"}, "--cluster tcp://ann@127"),
        ({"do": "train", "source": "$corpus"}, "--set corpus"),
        ({"do": "train", "source": ".", "sweep": {"seed": "1,2"}}, "is not a list"),
        ({"do": "extend", "input": ".", "output": "wide", "rate": 8000}, "rate"),
        ({"do": "train", "source": ".", "name": "cache"}, "must be unique"),
        ({"do": "evaluate", "corpus": ".", "report": "runs/flow"}, "is the run directory"),
        ({"do": "train", "source": ".", "workers": 0}, "workers"),
        ({"do": "train", "source": ".", "cluster": "other.yaml"}, "give --cluster other.yaml"),
        ({"do": "train", "source": ".", "sweep": {"seed": list(range(1001))}}, "at most 1000"),
        ({"do": "train", "source": ".", "recipe": "tree", "sweep": {"memory.chidren": [2]}}, "did you mean `children`"),
        ({"do": "certainty", "source": ".", "test": ".", "size": {"seds": 1}}, "did you mean `seeds`"),
        ({"do": "thesis", "source": ".", "test": ".", "size": {"seeds": 0}}, "seeds"),
    ],
)
def test_invalid_step_is_rejected_before_any_work(workflow_writer, tmp_path, step, message):
    with pytest.raises(HighbandError, match=f"flow.yaml.*{message}"):
        run(workflow_writer(step))
    assert not (tmp_path / "runs").exists()


def test_only_extend_steps_may_share_output(workflow_writer):
    extend_step = {"do": "extend", "input": "test", "output": "wide"}
    assert len(load_plan(workflow_writer(extend_step, extend_step | {"input": "train"})).steps) == 2
    train_step = {"do": "train", "source": "train", "model": "model"}
    with pytest.raises(HighbandError, match=r"`train-2`: .*model is .* an earlier step's output"):
        load_plan(workflow_writer(train_step, train_step | {"seed": 1}))


def test_bundled_models_are_not_inputs(workflow_writer, tmp_path):
    plan = load_plan(workflow_writer({"do": "evaluate", "corpus": "test", "model": BUNDLED_MODELS}))
    assert (plan.steps[0].model, plan.inputs) == (BUNDLED_MODELS, [str(tmp_path / "test")])


def test_outputs_default_to_run_directory(workflow_writer, tmp_path):
    file = workflow_writer(
        {"do": "prepare", "corpus": "train", "store": "features.zarr"},
        {"do": "train", "source": "prepare"},
        {"do": "extend", "input": "test", "output": "wide", "model": "train"},
        {"do": "evaluate", "corpus": "test", "audio": "extend"},
    )
    prepare, train, extend, evaluate = load_plan(file).steps
    run_directory = tmp_path / "runs" / "flow"
    assert prepare.store == train.source == str(tmp_path / "features.zarr")
    assert train.model == extend.model == str(run_directory / "train")
    assert (evaluate.model, evaluate.audio) == ((), (str(tmp_path / "wide"),))
    assert (train.cache, evaluate.report) == (str(run_directory / "cache"), str(run_directory / "evaluate"))


@pytest.mark.usefixtures("workflow_writer")
@pytest.mark.parametrize("example", ["sweep", "thesis"])
def test_example_loads_by_name(example):
    plan = load_plan(example, {"train": "train", "test": "test"})
    assert plan.directory.endswith(f"runs/{example}")
    assert plan.title == f"run {example}"
