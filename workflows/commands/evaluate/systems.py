"""The configuration of an evaluation: its systems, their labels, and the perceptual scores to compute."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from highband.pipeline.errors import HighbandError
from highband.pipeline.metrics import perceptual
from highband.pipeline.models.base import Model
from highband.pipeline.simulation.channels import Condition
from highband.storage.datasets import models
from highband.workflows.execution import Job
from highband.workflows.progress.formatting import escape_unprintable

BASELINE = "upsampled"
ORIGINAL = "original"
RESERVED_LABELS = (BASELINE, ORIGINAL)


class StoredModel(NamedTuple):
    """A reference to a model, small enough for a task graph. If `level` is given, its tree is truncated there."""

    url: str
    fingerprint: str
    level: int | None = None

    def load(self) -> Model:
        """Return the model, or raise `HighbandError` if it no longer matches `fingerprint`."""
        model = models.load_cached_model(self.url, self.fingerprint)
        return model if self.level is None else model.truncate(self.level)


class EvaluationConfig(NamedTuple):
    """The `models` by label, the telephone channel's `condition`, and the names of the perceptual `metrics`."""

    models: dict[str, StoredModel]
    condition: Condition
    metrics: tuple[str, ...] = ()
    strength: float = 1.0
    has_baseline: bool = True

    def load_models(self) -> dict[str, Model]:
        """Return the models by label. They are cached in each process."""
        return _load_models(tuple(self.models.items()))


@lru_cache(maxsize=2)
def _load_models(labelled_models: tuple[tuple[str, StoredModel], ...]) -> dict[str, Model]:
    return {label: model.load() for label, model in labelled_models}


def is_unbounded(system: str, score_name: str) -> bool:
    """Return whether this is the baseline's COSH, which is finite only because of 16-bit quantization noise."""
    return (system, score_name) == (BASELINE, "cosh")


def assign_labels(urls: Sequence[str]) -> dict[str, str]:
    """Map each of `urls` to its shortest path suffix that is unique and not in `RESERVED_LABELS`."""

    def join_last_components(url: str, count: int) -> str:
        return escape_unprintable("/".join(url.split("/")[-count:]))

    def find_label(url: str) -> str:
        for count in range(1, url.count("/") + 1):
            label = join_last_components(url, count)
            other_labels = [join_last_components(other, count) for other in urls if other != url]
            if label not in (*RESERVED_LABELS, *other_labels):
                return label
        return escape_unprintable(url)

    return {url: find_label(url) for url in urls}


def select_metrics(job: Job, names: Sequence[str] | None) -> tuple[str, ...]:
    """Return the distinct `names`, or raise if one is not installed. None selects PESQ, if it is installed."""
    if names is None:
        if perceptual.SCORES["pesq"].is_installed:
            return ("pesq",)
        job.report_note("PESQ is skipped: it needs highband[pesq], whose installation requires a C compiler.")
        return ()
    for name in names:
        if not perceptual.SCORES[name].is_installed:
            raise HighbandError(f"metric `{name}` is not installed: install highband[{perceptual.SCORES[name].extra}]")
    return tuple(dict.fromkeys(names))
