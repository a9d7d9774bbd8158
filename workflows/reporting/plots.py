"""Plots. Each panel is a separate image, so that a page can lay them out in a row or, on a phone, in a column."""

import io
import textwrap
import warnings
from collections.abc import Mapping
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from highband.pipeline.dsp.frames import FRAME_RATE, WIDE_RATE, compute_spectra, frames
from highband.pipeline.dsp.windows import make_modified_hann_window
from highband.pipeline.typing import Array
from highband.workflows.progress.formatting import escape_unprintable

WIDTH_INCHES = 3.8  # about the width of a phone
DOTS_PER_INCH = 130
LABEL_WRAP_WIDTH = 18  # characters
TITLE_WRAP_WIDTH = 36
MAX_MARKER_COUNT = 20  # a line with more points has no markers
SPECTROGRAM_RANGE_DB = 80
BASELINE_STYLES = ("dashed", "dotted")


class EncodedImage(NamedTuple):
    """The content of an image file, its media type, and its alternative text."""

    content: bytes
    media_type: str
    alt_text: str


class Clip(NamedTuple):
    """Mono samples, and their sample rate in Hz."""

    samples: Array
    sample_rate: int


def plot_spectrograms(clips: dict[str, Clip]) -> dict[str, EncodedImage]:
    """Return a spectrogram from 0 to 8 kHz for each of `clips`. All share one colour scale."""
    spectrograms_db = {name: _compute_spectrogram_db(clip) for name, clip in clips.items()}
    max_db = max(spectrogram.max() for spectrogram in spectrograms_db.values())
    color_scale = {"cmap": "magma", "vmin": max_db - SPECTROGRAM_RANGE_DB, "vmax": max_db}
    images = {}
    for name, spectrogram in spectrograms_db.items():
        axes = Figure((WIDTH_INCHES, 1.9)).add_axes((0.12, 0.23, 0.86, 0.73))
        duration_seconds = len(spectrogram) / FRAME_RATE
        nyquist_khz = clips[name].sample_rate / 2000
        extent = (0, duration_seconds, 0, nyquist_khz)
        axes.imshow(spectrogram.T, origin="lower", aspect="auto", extent=extent, **color_scale)
        axes.set(xlabel="seconds", ylabel="kHz", ylim=(0, WIDE_RATE / 2000), facecolor="black")
        images[name] = render_png(axes, f"spectrogram of {name}")
    return images


def plot_boxes(table: pd.DataFrame, column: str, by: str) -> EncodedImage:
    """Return a box plot of `table[column]`, with a box for each value of the column `by`."""
    groups = {name: values.dropna() for name, values in table.groupby(by, sort=False)[column]}
    labels = [format_label(name) for name in groups]
    max_line_count = 1 + max(text.count("\n") for text in labels)
    axes = create_axes(height_inches=0.9 + 0.2 * (1 + max_line_count) * len(groups))
    axes.boxplot(list(groups.values()), tick_labels=labels, orientation="horizontal", widths=0.6)
    axes.set(xlabel=column)
    axes.invert_yaxis()
    return _render_svg(axes, f"distribution of {column} for each {by}")


def plot_lines(
    table: pd.DataFrame, x: str, y: str, by: str, log: str = "", baselines: Mapping[str, float] = frozendict()
) -> EncodedImage:
    """Return a line plot of one column of `table` against another.

    Parameters
    ----------
    table : pandas.DataFrame
        Rows with equal `x` and `by` are repetitions: the line shows their mean, and a band shows their range.
    x, y : str
        The columns on the horizontal and vertical axes.
    by : str
        The column whose values each get a line.
    log : str
        The logarithmic axes: ``"x"``, ``"y"``, ``"xy"`` or none.
    baselines : mapping of str to float
        Reference values of `y` by name, drawn as horizontal lines.
    """
    groups = table.dropna(subset=y).astype({y: float}).groupby(by, sort=False)
    line_count = len(groups) + len(baselines)
    axes = create_axes(height_inches=2.9 + 0.1 * line_count)
    for name, rows in groups:
        points = rows.groupby(x)[y].agg(["mean", "min", "max"])
        x_values = points.index.tolist()
        marker = "o" if len(x_values) <= MAX_MARKER_COUNT else ""
        (line,) = axes.plot(x_values, points["mean"], marker=marker, markersize=3, label=format_label(name))
        axes.fill_between(x_values, points["min"], points["max"], color=line.get_color(), alpha=0.2, linewidth=0)
    for (name, value), style in zip(baselines.items(), cycle(BASELINE_STYLES)):
        axes.axhline(value, color="dimgrey", linestyle=style, linewidth=1, label=format_label(name))
    axes.set(xlabel=x, ylabel=y, **{f"{axis}scale": "log" for axis in log})
    if "x" not in log and pd.api.types.is_integer_dtype(table[x]):
        axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    if line_count > 1:
        title = textwrap.fill(by, TITLE_WRAP_WIDTH)
        axes.figure.legend(title=title, fontsize="small", loc="outside lower center", ncols=2, frameon=False)
    return _render_svg(axes, f"{y} against {x}")


def format_label(name: object) -> str:
    """Return `name` as a plot label: wrapped, and escaped so that Matplotlib does not parse it as mathtext."""
    return textwrap.fill(escape_unprintable(name), LABEL_WRAP_WIDTH).replace("$", r"\$")


def create_axes(height_inches: float, width_inches: float = WIDTH_INCHES) -> Axes:
    """Return the empty axes of a new figure of the given size."""
    return Figure((width_inches, height_inches), layout="constrained").subplots()


def render_png(axes: Axes, alt_text: str) -> EncodedImage:
    """Return the figure of `axes` as a PNG, whose size does not grow with the number of elements drawn."""
    return EncodedImage(_encode_figure(axes, "png"), "image/png", alt_text)


def _render_svg(axes: Axes, alt_text: str) -> EncodedImage:
    """Return the figure of `axes` as an SVG with text elements: browsers have fonts that Matplotlib lacks."""
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        return EncodedImage(_encode_figure(axes, "svg"), "image/svg+xml", alt_text)


def _compute_spectrogram_db(clip: Clip) -> Array:
    """Return the STFT magnitudes of `clip` in dB, with shape (frame_count, bin_count)."""
    hop_length = clip.sample_rate // FRAME_RATE
    windowed_frames = frames(clip.samples, hop_length) * make_modified_hann_window(2 * hop_length)
    return 20 * np.log10(np.abs(compute_spectra(windowed_frames)) / hop_length + 1e-9)


def _encode_figure(axes: Axes, file_format: str) -> bytes:
    figure = axes.get_figure(root=True)
    assert figure is not None
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=DOTS_PER_INCH)
    return buffer.getvalue()
