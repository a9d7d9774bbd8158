"""The fields that rows of every format have: paths, speakers, times, rates, and sample counts and indices.

A field's name only says what it might be. It is rewritten if its value agrees with the audio that the row refers to.
"""

import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from highband.storage.corpora.files import NewAudio, RowError, Segment

PATH_NAMES = (
    "audio_filepath",
    "path",
    "file",
    "filename",
    "filepath",
    "file_path",
    "file_name",
    "audio",
    "audio_path",
    "audio_file",
    "wav",
)
SPEAKER_NAMES = ("speaker", "speaker_id", "spk", "spk_id", "client_id")
DECLARED_RATE_NAMES = ("sample_rate", "sampling_rate", "samplerate")
SPEECHBRAIN_NAMES = {"id", "duration", "wav", "start", "stop"}  # its `start` and `stop` count samples
TORCHAUDIO_OFFSET = "frame_offset"  # of `torchaudio.load`: it and the `num_frames` beside it count samples

START_WORDS = {"start", "starts", "begin", "onset", "offset", "from", "first"}
END_WORDS = {"end", "ends", "stop", "to", "last"}
GENERIC_WORDS = {"audio", "path", "file", "filepath", "filename", "name", "names", "wav", "bytes"}
UNRELATED_WORDS = {"orig", "original", "native", "old", "bit", "baud", "video", "mel", "feat", "feats", "feature"}
MIN_RATE = 1000  # Hz
MIN_SECONDS = 0.02  # a smaller count is taken to count something other than samples
LENGTH_TOLERANCE_SECONDS = 0.5  # decoders of compressed audio disagree on its length
MISSING_VALUES = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "-", "--", "?", "\\n"}
GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}(?P<separator>[,.' \u00a0\u202f\u2019])\d{3}(?:(?P=separator)\d{3})*")
PLAIN_TIME = re.compile(r"0|0\.0+|\d+\.(?!\d{3}$)0*[1-9]\d*")  # `12.345` may be a grouped integer
DECIMAL = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")


class FieldKind(Enum):
    """What a field's name says of it."""

    RATE = auto()
    POSSIBLE_RATE = auto()
    COUNT = auto()
    POSSIBLE_COUNT = auto()
    INDEX = auto()
    POSSIBLE_INDEX = auto()


def find_first(names: Iterable[str], present: Container[str]) -> str | None:
    """Return the first of `names` that is in `present`."""
    return next(filter(present.__contains__, names), None)


def is_required_path(name: str) -> bool:
    """Return whether `datasets` loads the field `name` of an audiofolder as audio."""
    return name.endswith("_file_name") or "file_names." in name


def get_speaker(record: Mapping[str, Any]) -> str:
    """Return the speaker that `record` names, or an empty string."""
    for name in SPEAKER_NAMES:
        if record.get(name) not in (None, ""):
            return str(record[name]).strip()
    return ""


def parse_time(value: object, name: str) -> float:
    """Return the `value` of the field `name` as a finite number, or raise `RowError`."""
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise RowError(f"its {name}, `{str(value)[:40]}`, is not a number: write it like 12.5")
    return number


def make_segment(start: float, end: float | None, in_samples: bool = False) -> Segment:
    """Return the segment from `start` to `end`. Raise `RowError` if ``start < 0`` or ``end <= start``."""
    if start < 0:
        raise RowError(f"starts at {start:g}, before its recording does")
    if end is not None and end <= start:
        raise RowError(f"ends at {end:g}, which is not after its start, {start:g}")
    return Segment(start, end, in_samples)


def iter_strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string within `value` with its key, such as ``context.paths.0``."""
    for name, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, str):
            yield f"{key}{name}", child
        elif isinstance(child, (dict, list)):
            yield from iter_strings(child, f"{key}{name}.")


def replace_strings(value: Any, replacements: Mapping[str, str], key: str = "") -> Any:
    """Return a copy of `value` with the `replacements`, whose keys are those of `iter_strings`."""
    if isinstance(value, dict):
        if not key and replacements.keys() <= value.keys():  # none is nested
            return {**value, **replacements}
        return {name: replace_strings(child, replacements, f"{key}{name}.") for name, child in value.items()}
    if isinstance(value, list):
        return [replace_strings(child, replacements, f"{key}{index}.") for index, child in enumerate(value)]
    return replacements.get(key[:-1], value)


def update_fields(value: Any, audio_by_field: Mapping[str, NewAudio]) -> Any:
    """Return a copy of `value` in which rates, sample counts and sample indices are those of the new audio.

    Parameters
    ----------
    value
        A row as nested dicts and lists. Numbers may be strings, whose formatting is kept.
    audio_by_field
        The row's new audio by the name of the field that holds it. ``agent_rate`` describes ``agent_path``.

    Raises
    ------
    RowError
        If a sample index is not a number, or it is unclear which recording it indexes.
    """
    if isinstance(value, list):
        return [update_fields(child, audio_by_field) for child in value]
    if not isinstance(value, dict) or "array" in value or not audio_by_field:  # decoded samples keep their own rate
        return value
    updated = dict(value)
    for name, child in value.items():
        kind = classify_field(name)
        if isinstance(child, (dict, list)) and (isinstance(child, dict) or not kind or _has_dicts(child)):
            updated[name] = update_fields(child, _select_audio(name, audio_by_field))
        elif kind and not _is_plain_time(kind, child) and (selected := _select_audio(name, audio_by_field)):
            updated[name] = _update_value(name, kind, child, value, _list_candidates(value, selected, audio_by_field))
    return updated


@lru_cache(maxsize=4096)
def classify_field(name: str) -> FieldKind | None:
    """Return what the field `name` may hold, or None if it cannot depend on the sample rate."""
    words = split_words(name)
    joined = "".join(words)
    is_bound = not (START_WORDS | END_WORDS).isdisjoint(words)
    if re.search("sampl(e|ing)(rate|freq)", joined):
        return FieldKind.RATE
    if (is_bound and {"sample", "samples"} & set(words)) or re.fullmatch("(start|begin|end|stop)samples?", joined):
        return FieldKind.INDEX
    if name == TORCHAUDIO_OFFSET:
        return FieldKind.INDEX
    if re.search("samples$|samples?count$", joined):
        return FieldKind.COUNT
    if {"sr", "fs", "rate", "framerate", "hz", "freq", "frequency"} & set(words):
        return FieldKind.POSSIBLE_RATE
    if is_bound:
        return FieldKind.POSSIBLE_INDEX
    return FieldKind.POSSIBLE_COUNT if re.search("len(gth)?s?$|frames$|framecount$|duration$", joined) else None


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Return the lower-case words of a field's `name`, in snake case, camel case or prose."""
    return tuple(re.findall("[a-z]+|[0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is_plain_time(kind: FieldKind, value: Any) -> bool:
    """Return whether a field that may be in any unit is 0 or fractional, and so holds at every rate, as most do."""
    return kind in (FieldKind.POSSIBLE_INDEX, FieldKind.POSSIBLE_COUNT) and bool(PLAIN_TIME.fullmatch(str(value)))


def _has_dicts(values: list[Any]) -> bool:
    return any(isinstance(value, dict) for value in values)


def _select_audio(name: str, audio_by_field: Mapping[str, NewAudio]) -> Mapping[str, NewAudio]:
    """Return the recordings that the field `name` may describe: those that it names, or else all or none."""
    words = set(split_words(name)) - GENERIC_WORDS
    named = {field: audio for field, audio in audio_by_field.items() if words.intersection(split_words(field))}
    return named or ({} if words & UNRELATED_WORDS else audio_by_field)


def _list_candidates(
    record: Mapping[str, Any], selected: Mapping[str, NewAudio], audio_by_field: Mapping[str, NewAudio]
) -> list[NewAudio]:
    """Return the `selected` audio, and also that audio at the rate that `record` declares, if the file has another.

    A corpus counts in its own rate: Opus decodes at 48 kHz, whatever was encoded.
    """
    audio = list(selected.values())
    rate = _get_declared_rate(record)
    if rate and rate >= MIN_RATE and all(one.input_rate != rate for one in audio_by_field.values()):
        audio.append(audio[0]._replace(input_rate=int(rate)))
    return audio


def _get_declared_rate(record: Mapping[str, Any]) -> float | None:
    return _parse_count(record.get(find_first(DECLARED_RATE_NAMES, record) or ""))


def _update_value(name: str, kind: FieldKind, value: Any, record: Mapping[str, Any], audio: list[NewAudio]) -> Any:
    if kind is FieldKind.POSSIBLE_INDEX:
        audio = [candidate for candidate in audio if _has_bounds_in_samples(record, candidate)]
        return _update_value(name, FieldKind.INDEX, value, record, audio) if audio else value
    if isinstance(value, list):
        return [_update_value(name, kind, child, record, audio) for child in value]
    number: float | None
    if kind is FieldKind.INDEX:
        number = _rescale_index(name, value, record, audio)
    elif (number := _parse_count(value)) is None:
        return value
    elif kind in (FieldKind.RATE, FieldKind.POSSIBLE_RATE):
        if in_kilohertz := [one for one in audio if one.input_rate == round(1000 * number) != one.rate]:
            return _format_kilohertz(value, in_kilohertz[0].rate) if "khz" in name.lower() else value
        fallback = audio[0].rate if kind is FieldKind.RATE and number >= MIN_RATE else None
        number = next((candidate.rate for candidate in audio if candidate.input_rate == number), fallback)
    else:
        is_certain = kind is FieldKind.COUNT or (name == "num_frames" and TORCHAUDIO_OFFSET in record)
        number = _rescale_count(number, record, audio, is_certain)
    return value if number is None or number == _parse_count(value) else _format_like(value, int(number))


def _rescale_index(name: str, value: Any, record: Mapping[str, Any], audio: Sequence[NewAudio]) -> int | None:
    """Return the sample index `value` at the new rate, or None if it is missing or needs no change."""
    if all(candidate.rate == candidate.input_rate for candidate in audio) or isinstance(value, bool):
        return None
    text = str(value).strip()
    if text.lower() in MISSING_VALUES:
        return None
    index = _parse_count(value)
    if index is None or (isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text)):
        raise RowError(f"its {name}, `{text[:40]}`, is not a sample index: write it like 12000")
    if index < 0:  # stands for "unknown" or "to the end"
        return None
    audio = [candidate for candidate in audio if candidate.input_rate == _get_declared_rate(record)] or audio
    if len({candidate.input_rate for candidate in audio}) > 1:
        raise RowError(f"its {name} could index recordings of different rates: add a `sample_rate` field")
    return audio[0].rescale_samples(index)


def _rescale_count(count: float, record: Mapping[str, Any], audio: Sequence[NewAudio], is_certain: bool) -> int | None:
    """Return `count` at the new rate if it is the length of a recording, or of a segment of one."""
    audio = [candidate for candidate in audio if count >= MIN_SECONDS * candidate.input_rate]
    for candidate in audio:
        if _is_length_of(count, candidate):
            return candidate.sample_count
    for candidate in audio:
        max_count = candidate.sample_count + LENGTH_TOLERANCE_SECONDS * candidate.rate
        is_segment_length = _is_duration(count, record, candidate) or count == _get_span(record, FieldKind.INDEX)
        if is_segment_length or (is_certain and candidate.rescale_samples(count) <= max_count):
            return candidate.rescale_samples(count)
    return None


def _has_bounds_in_samples(record: Mapping[str, Any], audio: NewAudio) -> bool:
    """Return whether the `start` and `end` of `record`, whose names give no unit, are sample indices of `audio`."""
    if SPEECHBRAIN_NAMES.issubset(map(str.lower, record)):
        return True
    span = _get_span(record, FieldKind.POSSIBLE_INDEX)
    if span is None or span < MIN_SECONDS * audio.input_rate:
        return False
    is_alignment = isinstance(_get_bound(record, FieldKind.POSSIBLE_INDEX, END_WORDS), list)
    covers_most = audio.sample_count / 3 < audio.rescale_samples(span) <= audio.sample_count
    return _is_length_of(span, audio) or _is_duration(span, record, audio) or (is_alignment and covers_most)


def _get_bound(record: Mapping[str, Any], kind: FieldKind, words: set[str]) -> Any:
    names = (name for name in record if classify_field(name) is kind and words.intersection(split_words(name)))
    return record.get(next(names, ""))


def _get_span(record: Mapping[str, Any], kind: FieldKind) -> float | None:
    """Return the distance from the first start to the last end among the fields of one `kind`."""
    start, end = (_get_bound(record, kind, words) for words in (START_WORDS, END_WORDS))
    start = _parse_count(start[0] if isinstance(start, list) and start else start)
    end = _parse_count(end[-1] if isinstance(end, list) and end else end)
    return None if start is None or end is None else end - start


def _is_length_of(count: float, audio: NewAudio) -> bool:
    return abs(audio.rescale_samples(count) - audio.sample_count) <= 1


def _is_duration(count: float, record: Mapping[str, Any], audio: NewAudio) -> bool:
    with suppress(RowError):
        return abs(parse_time(record.get("duration"), "duration") * audio.input_rate - count) <= 1
    return False


def _parse_count(value: Any) -> float | None:
    """Return a number or its text as a finite number. Counts are whole, so ``8,000`` is eight thousand."""
    if isinstance(value, str):
        text = value.strip()
        if grouped := GROUPED_INTEGER.fullmatch(text):
            return float(text.replace(grouped["separator"], ""))
        value = float(text.replace(",", ".")) if DECIMAL.fullmatch(text) else None
    return value if type(value) in (int, float) and math.isfinite(value) else None


def _format_kilohertz(old: Any, rate: int) -> Any:
    """Return `rate`, in Hz, in kHz with the type of `old` if that can hold it."""
    if rate % 1000 == 0:
        return _format_like(old, rate // 1000)
    return f"{rate / 1000:g}" if isinstance(old, str) else rate / 1000


def _format_like(old: Any, number: int) -> Any:
    """Return `number` with the type of `old`, and with its thousands separator or decimal places."""
    if not isinstance(old, str):
        return type(old)(number)
    if grouped := GROUPED_INTEGER.fullmatch(old.strip()):
        return f"{number:,}".replace(",", grouped["separator"])
    fraction = re.search(r"[.,]\d+$", old.strip())
    return f"{number}{re.sub(r'\d', '0', fraction[0]) if fraction else ''}"
