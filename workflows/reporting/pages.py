"""Rendering of self-contained HTML pages from Jinja templates. Every value is escaped."""

import base64
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2

from highband.workflows.progress.formatting import format_duration
from highband.workflows.reporting.tables import format_cell, format_count, get_column_names


def render_template(template_name: str, **variables: Any) -> str:
    """Return the HTML of ``templates/<template_name>``, rendered with `variables`."""
    return _create_environment().get_template(template_name).render(**variables)


def _format_polyline(points: Sequence[Sequence[float]]) -> str:
    """Return (x, y) `points` as the ``points`` attribute of an SVG polyline that fills a 100 by 100 view box."""
    x_values, y_values = map(_scale_to_percent, zip(*points, strict=True))
    return " ".join(f"{x:.1f},{100 - y:.1f}" for x, y in zip(x_values, y_values, strict=True))


def _scale_to_percent(values: Sequence[float]) -> list[float]:
    minimum = min(values)
    value_range = max(values) - minimum or 1
    return [100 * (value - minimum) / value_range for value in values]


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


@cache
def _create_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("highband.workflows.reporting")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "base64": _encode_base64,
        "cell": format_cell,
        "clock": format_duration,
        "columns": get_column_names,
        "counted": format_count,
        "polyline": _format_polyline,
    }
    return environment
