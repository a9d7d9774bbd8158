"""The sections of a report, which hold its text, tables, plots and audio."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import soundfile

from highband.pipeline.samples import quantize_pcm16
from highband.pipeline.typing import Array
from highband.workflows.reporting import plots
from highband.workflows.reporting.plots import Clip, EncodedImage
from highband.workflows.reporting.tables import Row


class AudioPlayer(NamedTuple):
    """A named clip, as the content of a WAV file, and its spectrogram."""

    name: str
    wav: bytes
    spectrogram: EncodedImage


class Section(NamedTuple):
    """A section of a report. ``sections.html`` unpacks the fields, and shows them, in this order.

    Each line of `text` is a paragraph. `rows` form one table, and `tables` maps the captions of further ones to rows.
    """

    title: str
    text: str = ""
    rows: Sequence[Row] = ()
    tables: Mapping[str, Sequence[Row]] = frozendict()
    images: Sequence[EncodedImage] = ()
    players: Sequence[AudioPlayer] = ()


def build_listening_section(title: str, signals: Mapping[str, tuple[Array, int]], text: str = "") -> Section:
    """Return a section with an audio player for each system in `signals`, which holds mono samples and a rate in Hz."""
    clips = {name: Clip(*signal) for name, signal in signals.items()}
    images = plots.plot_spectrograms(clips)
    players = [AudioPlayer(name, _encode_wav(clip), images[name]) for name, clip in clips.items()]
    return Section(title, text, players=players)


def _encode_wav(clip: Clip) -> bytes:
    """Return `clip` as the content of a 16-bit WAV file."""
    buffer = io.BytesIO()
    soundfile.write(buffer, quantize_pcm16(clip.samples), clip.sample_rate, format="WAV")
    return buffer.getvalue()
