"""A lhotse manifest of recordings or cuts. lhotse itself is not needed.

A recording has *sources*: files that each hold some of its channels. A cut is a segment of one recording, with
*supervisions* that say who speaks, or else a mix of other cuts. Its `custom` fields may hold further recordings.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from highband.pipeline.dsp.frames import NARROW_RATE
from highband.storage import paths
from highband.storage.corpora import fields, pipes, text
from highband.storage.corpora.base import JsonLinesFile
from highband.storage.corpora.files import AudioSource, NewAudio, RowError, add_qualifier
from highband.storage.corpora.pipes import AudioPipe
from highband.storage.corpora.text import JsonObject

TIME_PRESERVING_TRANSFORMS = ("Resample", "Volume")
RATE_INDEPENDENT_TRANSFORMS = ("Resample", "Volume", "Speed", "Tempo", "LoudnessNormalization", "Clipping")


class LhotseManifest(JsonLinesFile):
    """A manifest whose items are recordings or cuts."""

    resolves_from_working_directory = True

    @staticmethod
    def is_item(item: Any) -> bool:
        """Return whether `item` is a row of such a manifest."""
        return isinstance(item, dict) and (_is_recording(item) or str(item.get("type")).endswith("Cut"))

    def find_recordings(self, item: Any) -> Sequence[AudioSource]:
        """Return the file of each source of each recording, custom ones included."""
        with translate_errors(item):
            recordings = _list_recordings(item)
            for track in _list_audio_tracks(item):
                _get_recording(track)  # a cut of features alone has none
            if owners := [one for one in (item, *recordings) if one.get("transforms")]:
                is_narrowband = any(0 < one.get("sampling_rate", 0) <= NARROW_RATE for one in recordings)
                _check_transforms(owners, changes_rate=is_narrowband)
            return [self._resolve_source(source, one) for one in recordings for source in one["sources"]]

    def find_utterances(self, item: Any) -> Sequence[AudioSource]:
        """Return a whole recording, or the segment and the channels that a cut names. A mix gives its tracks."""
        with translate_errors(item):
            return [file for track in _list_audio_tracks(item) for file in self._iter_utterances(track)]

    def update_item(self, item: JsonObject, new_audio: Sequence[NewAudio], output_directory: str) -> JsonObject:
        """Return the row with new sources, rates and sample counts, and without features of the old audio."""
        updated = text.copy_json(item)
        remaining = iter(new_audio)
        audio_by_recording = {}
        with translate_errors(item):
            recordings = _list_recordings(updated)
            for recording in recordings:
                audio = [next(remaining) for _ in recording["sources"]]
                for source, source_audio in zip(recording["sources"], audio, strict=True):
                    path = self.resolver.format_path(_parse_source(source).path, source_audio.url, output_directory)
                    source.update(type="file" if paths.is_local(path) else "url", source=path)
                longest = max(audio, key=lambda one: one.sample_count)
                declared_rate = recording.get("sampling_rate", longest.input_rate)
                audio_by_recording[id(recording)] = longest._replace(input_rate=declared_rate)
                update_recording(recording, longest)
            tracks = _list_audio_tracks(updated)
            track_audio = [audio_by_recording[id(_get_recording(track))] for track in tracks]
            _check_transforms(
                [updated, *recordings],
                changes_rate=any(audio.rate != audio.input_rate for audio in audio_by_recording.values()),
            )
            for track, audio_of_track in zip(tracks, track_audio, strict=True):
                update_cut(track, audio_of_track)
            if "tracks" in updated and tracks:
                _match_track_rates(updated, max(audio.rate for audio in track_audio))
        return updated

    def _resolve_source(self, source: JsonObject, recording: JsonObject) -> AudioSource:
        """Return the file of a `source`. If `recording` downsamples it, that is applied when the file is read."""
        pipe = _parse_source(source)
        min_rate = _find_downsampled_rate(recording) if recording.get("transforms") else None
        if min_rate is None:
            return self.resolver.resolve(pipe.path, pipe.channel, pipe.min_rate)
        file = self.resolver.resolve(pipe.path, pipe.channel)
        return file._replace(name=add_qualifier(file.name, f"{min_rate}-hz"), max_rate=min_rate)

    def _iter_utterances(self, track: JsonObject) -> Iterator[AudioSource]:
        recording = _get_recording(track)
        if track is recording:
            yield from (self._resolve_source(source, recording) for source in recording["sources"])
            return
        for transform in recording.get("transforms") or []:
            if transform["name"] not in TIME_PRESERVING_TRANSFORMS:
                raise RowError(f"has the transform `{transform['name']}`, which is not applied: give cuts without it")
        start = fields.parse_time(track["start"], "start")
        segment = fields.make_segment(start, start + fields.parse_time(track["duration"], "duration"))
        source_by_channel = {channel: source for source in recording["sources"] for channel in source["channels"]}
        for channel in _list_channels(track["channel"]):
            if channel not in source_by_channel:
                raise RowError(f"names channel {channel}, which its recording lacks")
            file = self._resolve_source(source_by_channel[channel], recording)
            file = file._replace(segment=segment, speaker=get_speakers(track, channel) or file.speaker)
            file_channels = source_by_channel[channel]["channels"]
            yield file._replace(channel=file_channels.index(channel)) if len(file_channels) > 1 else file


@contextmanager
def translate_errors(item: Any) -> Iterator[None]:
    """Raise `RowError` for whatever `item` lacks, or holds with the wrong type."""
    if not isinstance(item, dict):
        raise RowError("is not a JSON object")
    try:
        yield
    except KeyError as error:
        raise RowError(f"has no `{error.args[0]}`") from error
    except (TypeError, AttributeError, ValueError, IndexError, RecursionError) as error:
        raise RowError("is not a recording or a cut as lhotse writes them") from error


def get_speakers(cut: JsonObject, channel: int | None = None) -> str:
    """Return who speaks in `cut`, on one `channel` or on any: ``ann``, or ``ann+bob``."""
    supervisions = cut.get("supervisions") or []
    on_channel = (one for one in supervisions if channel in (None, *_list_channels(one.get("channel", channel))))
    return "+".join(sorted(set(map(fields.get_speaker, on_channel)) - {""}))


def update_recording(recording: JsonObject, audio: NewAudio) -> None:
    """Give `recording` the rate and length of `audio`, in place. Its resampling has been applied, or is superseded."""
    transforms = [one for one in recording.get("transforms") or [] if one["name"] != "Resample"]
    if transforms:
        sample_count = round(recording["duration"] * audio.rate)
        recording.update(transforms=transforms, sampling_rate=audio.rate, num_samples=sample_count)
    else:
        recording.pop("transforms", None)
        duration = audio.sample_count / audio.rate
        recording.update(sampling_rate=audio.rate, num_samples=audio.sample_count, duration=duration)


def update_cut(cut: JsonObject, audio: NewAudio) -> None:
    """Update the custom fields of `cut` in place, and drop its features, as lhotse does when it resamples."""
    cut.pop("features", None)
    for owner in [cut, *(cut.get("supervisions") or [])]:
        if custom := owner.get("custom"):
            plain = {name: value for name, value in custom.items() if not _is_manifest(value)}
            custom.update(fields.update_fields(plain, {"recording": audio}))


def _is_recording(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("sources"), list) and "duration" in value


def _is_manifest(value: Any) -> bool:
    """Return whether a custom field's `value` is an object of lhotse's, which has a rate of its own."""
    return isinstance(value, dict) and not value.keys().isdisjoint(("sources", "recording", "storage_type", "array"))


def _list_recordings(value: Any) -> list[JsonObject]:
    """Return each recording within `value`, except for the impulse responses of transforms."""
    if _is_recording(value):
        return [value]
    recordings = []
    for name, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, (dict, list)) and name not in ("transforms", "alignment"):
            recordings += _list_recordings(child)
    return recordings


def _list_tracks(item: JsonObject) -> list[JsonObject]:
    """Return `item` itself or, if it is a mix, the cuts in it."""
    return [cut for track in item["tracks"] for cut in _list_tracks(track["cut"])] if "tracks" in item else [item]


def _list_audio_tracks(item: JsonObject) -> list[JsonObject]:
    return [track for track in _list_tracks(item) if "feat_value" not in track]  # the others are padding


def _get_recording(track: JsonObject) -> JsonObject:
    recording: JsonObject = track if "sources" in track else track["recording"]
    return recording


def _list_channels(channels: Any) -> list[Any]:
    return channels if isinstance(channels, list) else [channels]


def _parse_source(source: JsonObject) -> AudioPipe:
    if source.get("video"):
        raise RowError("has a video source, whose pictures the new audio would lack: give recordings without video")
    match source["type"]:
        case "file" | "url":
            return AudioPipe(source["source"])
        case "command":
            return pipes.parse_pipe(source["source"])
        case other:
            raise RowError(f"has a source of type `{other}`: only files, URLs and commands are read")


def _find_downsampled_rate(recording: JsonObject) -> int | None:
    """Return the lowest rate in Hz to which `recording` resamples its sources, if that is below their own."""
    steps = [one.get("kwargs", {}) for one in recording["transforms"] if one["name"] == "Resample"]
    min_rate = min((step.get("target_sampling_rate", 0) for step in steps), default=0)
    return min_rate if min_rate and min_rate < steps[0]["source_sampling_rate"] else None


def _check_transforms(owners: Iterable[JsonObject], changes_rate: bool) -> None:
    """Refuse a transform that would remove the new band, or whose effect depends on a rate that changes."""
    for owner in owners:
        for transform in owner.get("transforms") or []:
            name = transform["name"]
            if name == "Narrowband" or (name == "Compress" and transform["kwargs"].get("codec") == "gsm"):
                raise RowError(f"has the transform `{name}`, which would remove the new band: give cuts without it")
            if changes_rate and name not in RATE_INDEPENDENT_TRANSFORMS:
                raise RowError(f"has the transform `{name}`, which depends on the rate: apply it after extending")


def _match_track_rates(mixed_cut: JsonObject, rate: int) -> None:
    """Bring all tracks of `mixed_cut` to `rate`, in place: lhotse mixes only tracks of one rate."""
    for track in _list_tracks(mixed_cut):
        audio = track if "feat_value" in track else _get_recording(track)
        if audio is track:
            for name in ("num_frames", "num_features", "frame_shift"):
                track.pop(name, None)
        elif audio["sampling_rate"] != rate:
            rates = {"source_sampling_rate": audio["sampling_rate"], "target_sampling_rate": rate}
            audio.setdefault("transforms", []).append({"name": "Resample", "kwargs": rates})
        audio.update(sampling_rate=rate, num_samples=round(audio["duration"] * rate))
