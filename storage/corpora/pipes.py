"""The shell pipelines by which Kaldi and lhotse read audio. They are parsed and written, and never run.

A pipeline is accepted if it only decodes one file, selects or mixes its channels, and resamples it.
"""

import getopt
import posixpath
import re
import shlex
from typing import NamedTuple

from highband.pipeline.dsp.frames import NARROW_RATE
from highband.storage import paths
from highband.storage.audio.suffixes import RAW_FORMATS_BY_SUFFIX, get_suffix
from highband.storage.corpora.files import DOWNMIX, NewAudio, RowError

STANDARD_STREAMS = ("-", "/dev/stdin", "/dev/stdout", "pipe:", "pipe:0", "pipe:1")
SHELL_SYNTAX = re.compile(r"[();<>&]+|\|\|+")
DISCARDED_STDERR = re.compile(r"\s2> ?/dev/null(?=\s|\||$)")
SOX_FLAGS = "RDGqSV::t:r:c:b:e:LB1234suUA"
SOX_LONG_FLAGS = ["type=", "rate=", "channels=", "bits=", "encoding=", "endian=", "no-dither", "ignore-length"]
SOX_EFFECTS = re.compile(
    r"(?:rate(?: -[qlmhvsMILa]+)*(?: (?P<rate>[\d.]+k?))? |dither(?: -[Ssa])* "
    r"|remix (?P<remix>[1-9]\d*|-|1,2|1-2) |channels (?P<channels>1) )*"
)
FFMPEG_FLAGS = {"-y", "-nostdin", "-hide_banner", "-nostats", "-vn", "-bitexact"}
FFMPEG_IGNORED = {"-v", "-loglevel", "-threads", "-ab", "-b:a", "-acodec", "-c:a", "-codec:a", "-sample_fmt", "-f"}
FFMPEG_CHANNEL = re.compile(r"-map_channel 0\.0\.(\d+)|-(?:af|filter:a) pan=(?:mono|1c)\| *c0=c(\d+)")


class AudioPipe(NamedTuple):
    """What a pipeline does: the file that it reads, the channel that it selects, and its lowest and last rate in Hz."""

    path: str
    channel: int | None = None
    min_rate: int | None = None
    rate: int | None = None


def parse_pipe(command: str) -> AudioPipe:
    """Return what the pipeline `command` does. Raise `RowError` if it does anything else, or needs another program."""
    lexer = shlex.shlex(DISCARDED_STDERR.sub("", command), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    stages: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word == "|":
                stages.append([])
            else:
                stages[-1].append(word)
    except ValueError:
        stages = [[]]
    if not all(stages):
        raise RowError("is not a whole command: give the audio file's path")
    match stages:
        case [["cat", path], _, *_]:  # as Kaldi's resample_data_dir.sh feeds sox
            steps = [AudioPipe(path), *(_parse_stage(*stage) for stage in stages[1:])]
        case _:
            steps = [_parse_stage(*stage) for stage in stages]
    first, *later = steps
    if first.path in STANDARD_STREAMS or any(step.path not in STANDARD_STREAMS for step in later):
        raise RowError("does not read exactly one file: give the audio file's path")
    channel = next((step.channel for step in steps if step.channel is not None), None)
    rates = [step.rate for step in steps if step.rate]
    return AudioPipe(first.path, channel, min(rates, default=None), rates[-1] if rates else None)


def format_kaldi_source(path: str, audio: NewAudio) -> str:
    """Return the ``wav.scp`` value for `audio` at `path`. Kaldi reads only 16-bit WAV, so all else needs a pipeline."""
    if (audio.suffix, audio.bits) == (".wav", 16) or not paths.is_local(path):
        return path
    argument = shlex.quote(f"./{path}" if path.startswith("-") else path)
    if audio.bits == 16:
        return f"flac -c -d -s {argument} |"
    return f"sox -D {argument} -t wav -b 16 -e signed-integer - |"


def _parse_stage(program: str, *arguments: str) -> AudioPipe:
    program = posixpath.basename(program)
    parse = {"sph2pipe": _parse_sph2pipe, "sox": _parse_sox, "flac": _parse_flac, "ffmpeg": _parse_ffmpeg}.get(program)
    if parse is None:
        raise RowError(f"needs the command `{program}`, and none is run: give the audio file's path")
    try:
        if any(map(SHELL_SYNTAX.fullmatch, arguments)):
            raise ValueError(arguments)
        return parse(list(arguments))
    except ValueError, getopt.GetoptError:
        raise RowError(
            f"has `{program}` do more than convert or resample one file, and no command is run: "
            "give the audio file's path"
        ) from None


def _parse_sph2pipe(arguments: list[str]) -> AudioPipe:
    options, (path,) = getopt.gnu_getopt(arguments, "f:puac:")
    channel = dict(options).get("-c")
    return AudioPipe(path, ("1", "2").index(channel) if channel else None)


def _parse_flac(arguments: list[str]) -> AudioPipe:
    options, (path,) = getopt.gnu_getopt(arguments, "cdsf", ["stdout", "decode", "silent", "totally-silent", "force"])
    if not {"-d", "--decode"} & dict(options).keys():
        raise ValueError(arguments)
    return AudioPipe(path)


def _parse_sox(arguments: list[str]) -> AudioPipe:
    """Parse ``sox [OPTIONS] INPUT [OPTIONS] - [EFFECTS]``."""
    input_options, (path, *arguments) = getopt.getopt(arguments, SOX_FLAGS, SOX_LONG_FLAGS)
    output_options, (output, *effect_words) = getopt.getopt(arguments, SOX_FLAGS, SOX_LONG_FLAGS)
    before, after = ({name.lstrip("-")[0]: value for name, value in pairs} for pairs in (input_options, output_options))
    effects = SOX_EFFECTS.fullmatch("".join(f"{word} " for word in effect_words))
    if effects is None or output not in STANDARD_STREAMS or after.get("c", "1") != "1":
        raise ValueError(arguments)
    if "r" in before and (_parse_rate(before["r"]) != _get_raw_rate(path) or before.get("c", "1") != "1"):
        raise ValueError(arguments)  # it overrides what the file says of itself
    if effects["remix"] and effects["remix"].isdecimal():
        channel: int | None = int(effects["remix"]) - 1
    else:
        channel = DOWNMIX if effects["remix"] or effects["channels"] or "c" in after else None
    return AudioPipe(path, channel, rate=_parse_rate(after.get("r") or effects["rate"]))


def _parse_ffmpeg(arguments: list[str]) -> AudioPipe:
    """Parse ``ffmpeg [OPTIONS] -i INPUT [OPTIONS] -``."""
    *words, output = (word for word in arguments if word not in FFMPEG_FLAGS)
    pairs = [pair for pair in zip(words[::2], words[1::2], strict=True) if pair[0] not in FFMPEG_IGNORED]
    (flag, path), *options = pairs
    if flag != "-i" or output not in STANDARD_STREAMS:
        raise ValueError(arguments)
    pipe = AudioPipe(path)
    for flag, value in options:
        if selection := FFMPEG_CHANNEL.fullmatch(f"{flag} {value}"):
            pipe = pipe._replace(channel=int(selection[1] or selection[2]))
        elif (flag, value) == ("-ac", "1"):
            pipe = pipe._replace(channel=DOWNMIX if pipe.channel is None else pipe.channel)
        elif flag == "-ar":
            pipe = pipe._replace(rate=_parse_rate(value))
        else:
            raise ValueError(arguments)
    return pipe


def _get_raw_rate(path: str) -> int | None:
    """Return the rate in Hz at which the file `path` is read if it is headerless, or else None."""
    raw_format = RAW_FORMATS_BY_SUFFIX.get(get_suffix(path))
    return (raw_format.rate or NARROW_RATE) if raw_format else None


def _parse_rate(text: str | None) -> int | None:
    """Return ``16000`` or ``16k`` in Hz."""
    if not text:
        return None
    rate = float(text.removesuffix("k")) * (1000 if text.endswith("k") else 1)
    if not 1000 <= rate <= 384_000:
        raise ValueError(text)
    return round(rate)
