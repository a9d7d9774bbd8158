"""File suffixes: which ones denote audio and, for a file without a header, its codec and sample rate."""

import posixpath
from typing import NamedTuple

from highband.storage import paths


class RawFormat(NamedTuple):
    """The format of a headerless mono file.

    `codec` is a libsndfile subtype or an FFmpeg format. `rate` is in Hz, or None if the suffix does not determine it.
    """

    codec: str
    rate: int | None = None


# Asterisk appends the rate in kHz to the suffix of linear PCM.
SLIN_RATES = {"": None, "12": 12000, "16": 16000, "24": 24000, "32": 32000, "44": 44100, "48": 48000, "96": 96000}
RAW_FORMATS_BY_SUFFIX = {
    **dict.fromkeys([".ul", ".ulw", ".ulaw", ".mulaw", ".pcmu"], RawFormat("ULAW")),
    **dict.fromkeys([".al", ".alw", ".alaw", ".pcma"], RawFormat("ALAW")),
    **{stem + khz: RawFormat("PCM_16", rate) for stem in (".sln", ".slin") for khz, rate in SLIN_RATES.items()},
    ".gsm": RawFormat("GSM610"),
    ".vox": RawFormat("VOX_ADPCM"),
    ".g722": RawFormat("g722", 16000),
    ".g729": RawFormat("g729", 8000),
}
_UNCOMPRESSED = ".wav .wave .wav16 .wav49 .bwf .rf64 .w64 .sph .nist .wv1 .wv2 .au .snd .aif .aiff .aifc .caf .voc"
_COMPRESSED = ".flac .wv .mp3 .mp2 .ogg .oga .opus .spx .aac .m4a .m4b .3ga .amr .awb .wma .mka .weba .ac3 .dss .lbc"
_VIDEO = ".mp4 .m4v .mov .3gp .3gpp .3g2 .webm .mkv .avi .wmv .asf .flv .ogv .mpg .mpeg .mts .m2ts"
VIDEO_SUFFIXES = set(_VIDEO.split())
AUDIO_SUFFIXES = {*RAW_FORMATS_BY_SUFFIX, *_UNCOMPRESSED.split(), *_COMPRESSED.split(), *VIDEO_SUFFIXES}


def get_suffix(url: str) -> str:
    """Return the suffix of `url` in lower case, including the dot, or "" if it has none."""
    return posixpath.splitext(url if url.startswith("/") else paths.get_name(url))[1].lower()
