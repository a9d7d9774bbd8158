"""The schema of a workflow file.

A step has the options of its command, and a `name`. Later steps use its output by giving that name in place of a path.
An output that a step does not locate is placed in the run directory.
"""

from typing import Annotated, Any

import msgspec

from highband.pipeline.settings import Settings
from highband.workflows.commands.certainty.options import CertaintyOptions
from highband.workflows.commands.evaluate.options import EvaluateOptions
from highband.workflows.commands.extend.options import ExtendOptions
from highband.workflows.commands.prepare.options import PrepareOptions
from highband.workflows.commands.thesis.options import ThesisOptions
from highband.workflows.commands.train.options import TrainOptions
from highband.workflows.options import Location

MAX_STEPS = 500

type StepName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w-]*\Z", max_length=60)]


class PrepareStep(PrepareOptions, frozen=True, kw_only=True, tag_field="do", tag="prepare"):
    """A step that runs `prepare`."""

    name: StepName = ""
    store: Location = ""


class TrainStep(TrainOptions, frozen=True, kw_only=True, tag_field="do", tag="train"):
    """A step that runs `train`: once, or for every combination of the `sweep`'s dotted recipe fields and ``seed``."""

    name: StepName = ""
    model: Location = ""
    sweep: dict[str, Annotated[list[Any], msgspec.Meta(min_length=1)]] = msgspec.field(default_factory=dict)


class EvaluateStep(EvaluateOptions, frozen=True, kw_only=True, tag_field="do", tag="evaluate"):
    """A step that runs `evaluate`. As a `model`, the name of a sweep stands for all its models."""

    name: StepName = ""
    report: Location = ""


class ExtendStep(ExtendOptions, frozen=True, kw_only=True, tag_field="do", tag="extend"):
    """A step that runs `extend`."""

    name: StepName = ""


class CertaintyStep(CertaintyOptions, frozen=True, kw_only=True, tag_field="do", tag="certainty"):
    """A step that runs `certainty`."""

    name: StepName = ""
    report: Location = ""


class ThesisStep(ThesisOptions, frozen=True, kw_only=True, tag_field="do", tag="thesis"):
    """A step that reproduces the thesis's tables and figures."""

    name: StepName = ""
    report: Location = ""
    cache: Location = ""


ReportStep = EvaluateStep | CertaintyStep | ThesisStep
WorkflowStep = PrepareStep | TrainStep | ExtendStep | ReportStep


class Workflow(Settings, frozen=True):
    """Steps that run in order, and the run directory that holds their outputs."""

    steps: Annotated[tuple[WorkflowStep, ...], msgspec.Meta(min_length=1, max_length=MAX_STEPS)]
    directory: Location | None = msgspec.field(default=None, name="folder")


def get_command(step: WorkflowStep) -> str:
    """Return the value of the ``do`` key of `step`."""
    return str(step.__struct_config__.tag)
