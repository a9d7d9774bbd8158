"""Converting a workflow file to a plan. Everything is validated and resolved before any work starts."""

import os
import posixpath
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import msgspec
from msgspec.structs import replace

from highband.pipeline.errors import HighbandError
from highband.pipeline.recipe import Recipe
from highband.storage import config, paths, recipes
from highband.storage.datasets import models
from highband.workflows.commands.certainty.grid import CERTAINTY_GRIDS, resolve_grid
from highband.workflows.commands.thesis.experiments import EXPERIMENT_GRIDS
from highband.workflows.progress.formatting import escape_unprintable
from highband.workflows.runs import schema
from highband.workflows.runs.sweeps import SweepPoint, expand_sweep
from highband.workflows.runs.variables import substitute_variables

EXAMPLES = files("highband.workflows.runs") / "examples"
MAX_MODELS = 5000  # in one workflow
RESERVED_STEP_NAMES = ("cache", "events")  # the run directory's own subdirectories


class Plan(msgspec.Struct, frozen=True):
    """A workflow in which every step has a name, every path is absolute and every recipe is complete."""

    source: str  # the workflow file
    working_directory: str = msgspec.field(name="typed_in")
    directory: str = msgspec.field(name="folder")
    steps: list[schema.WorkflowStep] = []
    trainings: dict[str, list[SweepPoint]] = {}  # by the name of a `train` step
    inputs: list[str] = []  # the URLs that must exist before the first step

    @property
    def title(self) -> str:
        """The job's title, on the terminal and the dashboard."""
        is_example = posixpath.dirname(self.source) == str(EXAMPLES)
        name = paths.get_name(self.source).removesuffix(".yaml") if is_example else self.source
        return escape_unprintable(f"run {name}")


def load_plan(workflow: paths.Location, overrides: Mapping[str, Any] | None = None) -> Plan:
    """Return the plan of `workflow`, a file or the name of an example. `overrides` replace its ``variables``."""
    source = _locate_workflow(workflow)
    content = substitute_variables(config.read_yaml(source), overrides or {}, source)
    parsed = config.validate_settings(content, schema.Workflow, source)
    stem, _ = posixpath.splitext(paths.get_name(source))
    plan = Plan(source, os.getcwd(), paths.make_absolute(parsed.directory or f"runs/{stem}"))
    planner = _Planner(plan)
    try:
        for step in parsed.steps:
            planner.add_step(step)
    except HighbandError as error:
        raise HighbandError(paths.redact_passwords(f"{source}: {error}")) from None
    return plan


def _locate_workflow(workflow: paths.Location) -> str:
    url = paths.make_absolute(workflow)
    examples = {entry.name: entry for entry in EXAMPLES.iterdir()}
    example = examples.get(f"{workflow}.yaml")
    if example is not None and (paths.is_directory(url) or not paths.exists(url)):
        return str(example)
    return url


class _Planner:
    """Appends resolved steps to a plan, and records their outputs by name for later steps.

    A name is resolved only where that kind of output is valid. So ``source: train`` is the directory ``train``, even
    after a step of that name.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._cache_url = paths.join(plan.directory, "cache")
        self._stores: dict[str, str] = {}
        self._models: dict[str, list[str]] = {}
        self._audio: dict[str, str] = {}
        self._store_recipes: dict[str, Recipe] = {}  # by the store's URL
        self._output_urls: set[str] = set()

    def add_step(self, step: schema.WorkflowStep) -> None:
        step = replace(step, name=self._choose_name(step))
        if step.cluster is not None:
            raise HighbandError(f"`{step.name}`: all steps share one `cluster`: give --cluster {step.cluster} instead")
        match step:
            case schema.PrepareStep():
                step = self._resolve_prepare(step)
            case schema.TrainStep():
                step = self._resolve_train(step)
            case schema.ExtendStep():
                step = self._resolve_extend(step)
            case schema.EvaluateStep():
                step = self._resolve_evaluate(step)
            case schema.CertaintyStep():
                resolve_grid(step.size, CERTAINTY_GRIDS)
                step = self._resolve_study(step)
            case schema.ThesisStep():
                resolve_grid(step.size, EXPERIMENT_GRIDS)
                step = self._resolve_study(step)
        self._plan.steps.append(step)

    def _choose_name(self, step: schema.WorkflowStep) -> str:
        # Some file systems ignore case.
        used_names = {earlier.name.casefold() for earlier in self._plan.steps} | set(RESERVED_STEP_NAMES)
        command = schema.get_command(step)
        name = step.name or (f"{command}-{len(self._plan.steps) + 1}" if command in used_names else command)
        if name.casefold() in used_names:
            raise HighbandError(f"a step's `name` must be unique and not reserved, got `{name}`")
        return name

    def _resolve_prepare(self, step: schema.PrepareStep) -> schema.PrepareStep:
        corpus = self._resolve_audio("corpus", step.corpus)
        recipe = recipes.load_recipe(step.recipe)
        self._stores[step.name] = store = self._resolve_output(step.store, step.name)
        self._store_recipes[store] = recipe
        return replace(step, corpus=corpus, store=store, recipe=msgspec.to_builtins(recipe))

    def _resolve_train(self, step: schema.TrainStep) -> schema.TrainStep:
        step = replace(
            step,
            source=self._resolve_speech("source", step.source),
            held_out=step.held_out and self._resolve_speech("held_out", step.held_out),
            start=step.start and self._resolve_model("from", step.start),
            model=self._resolve_output(step.model, step.name),
            cache=paths.make_absolute(step.cache or self._cache_url),
        )
        store_recipe = None if step.start else self._store_recipes.get(step.source)
        recipe = recipes.load_recipe(step.recipe) if step.recipe else store_recipe
        points = expand_sweep(step, recipe)
        self._plan.trainings[step.name] = points
        if (model_count := sum(map(len, self._plan.trainings.values()))) > MAX_MODELS:
            raise HighbandError(f"a workflow may train at most {MAX_MODELS} models, got {model_count}")
        self._models[step.name] = [point.url for point in points]
        self._output_urls.update(self._models[step.name])
        return replace(step, recipe=msgspec.to_builtins(recipe))

    def _resolve_extend(self, step: schema.ExtendStep) -> schema.ExtendStep:
        source = self._resolve_audio("input", step.input)
        model = self._resolve_model("model", step.model)
        self._audio[step.name] = output = paths.make_absolute(step.output)
        self._output_urls.add(output)  # several steps may extend into one directory
        return replace(step, input=source, output=output + "/" * step.output.endswith("/"), model=model)

    def _resolve_evaluate(self, step: schema.EvaluateStep) -> schema.EvaluateStep:
        model_names, audio_names = ((value,) if isinstance(value, str) else value for value in (step.model, step.audio))
        if not model_names and not audio_names:
            model_names = (models.DEFAULT_MODEL,)
        return replace(
            step,
            corpus=self._resolve_audio("corpus", step.corpus),
            model=tuple(url for name in model_names for url in self._resolve_models("model", name)),
            audio=tuple(self._resolve_audio("audio", name) for name in audio_names),
            report=self._resolve_output(step.report, step.name),
        )

    def _resolve_study[S: (schema.CertaintyStep, schema.ThesisStep)](self, step: S) -> S:
        return replace(
            step,
            source=self._resolve_speech("source", step.source),
            test=self._resolve_speech("test", step.test),
            report=self._resolve_output(step.report, step.name),
            cache=paths.make_absolute(step.cache or self._cache_url),
        )

    def _resolve_output(self, location: str, step_name: str) -> str:
        """Return the URL of a store, model or report: `location`, or else `step_name` within the run directory."""
        url = paths.make_absolute(location) if location else paths.join(self._plan.directory, step_name)
        if url in self._output_urls or url == self._plan.directory:
            raise HighbandError(f"`{step_name}`: {url} is the run directory or an earlier step's output: give another")
        self._output_urls.add(url)
        return url

    def _resolve_audio(self, key: str, value: str) -> str:
        return self._audio.get(value) or self._require_input(key, value, paths.make_absolute(value))

    def _resolve_speech(self, key: str, value: str) -> str:
        """Return the URL of a store or a corpus."""
        return self._stores.get(value) or self._resolve_audio(key, value)

    def _resolve_models(self, key: str, value: str) -> list[str]:
        if value in self._models:
            return self._models[value]
        url = models.get_reference(value)
        return [url if url in models.BUNDLED_MODELS else self._require_input(key, value, url)]

    def _resolve_model(self, key: str, value: str) -> str:
        urls = self._resolve_models(key, value)
        if len(urls) > 1:
            raise HighbandError(f"`{key}` must be one model, got `{value}`, a sweep of {len(urls)}")
        return urls[0]

    def _require_input(self, key: str, value: str, url: str) -> str:
        """Return `url`, which must exist unless it is the output of an earlier step."""
        if url not in self._output_urls and url not in self._plan.inputs:
            if not paths.exists(url):
                raise HighbandError(
                    f"`{key}: {value}` names no earlier step with such an output, and {url} does not exist"
                )
            self._plan.inputs.append(url)
        return url
