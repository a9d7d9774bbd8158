"""Which fields follow the new rate."""

import json

import pytest

from highband.storage.corpora import fields
from highband.storage.corpora.files import NewAudio, RowError

NARROW = NewAudio("", ".wav", rate=16000, input_rate=8000, sample_count=32000)
STUDIO = NewAudio("", ".wav", rate=48000, input_rate=48000, sample_count=96000)


@pytest.mark.parametrize(
    ("record", "changes"),
    [
        ({"sampleRate": 8000.0, "fs": "8000", "rate": 1.2, "bit_rate": 8000}, {"sampleRate": 16000.0, "fs": "16000"}),
        ({"n_samples": 5, "num_samples": 16000, "n_frames": 200}, {"num_samples": 32000}),
        ({"input_length": 16000, "text_length": 160}, {"input_length": 32000}),
        ({"duration": 0.5, "length": 4000}, {"length": 8000}),
        ({"sample_start": 10, "end_sample": -1, "sample_id": 900}, {"sample_start": 20}),
        ({"words": [{"start_sample": 7, "start": 0.5}]}, {"words": [{"start_sample": 14, "start": 0.5}]}),
        ({"word_end_samples": [1, None]}, {"word_end_samples": [2, None]}),
        (
            {"phones": {"start": [0, 900], "stop": [900, 15000]}},
            {"phones": {"start": [0, 1800], "stop": [1800, 30000]}},
        ),
        ({"sample_rate": 4000, "end_sample": 10}, {"sample_rate": 16000, "end_sample": 40}),
        ({"frame_offset": 800, "num_frames": 4000, "end_frame": 60}, {"frame_offset": 1600, "num_frames": 8000}),
        ({"Sample rate (kHz)": "8.0", "sr_khz": 8, "rate": 8}, {"Sample rate (kHz)": "16.0", "sr_khz": 16}),
        ({"start": 1000, "end": 3000}, {}),
        ({"clean": {"array": [0.0], "sampling_rate": 8000}, "original": {"sample_rate": 8000}}, {}),
    ],
)
def test_value_decides_whether_field_changes(record, changes):
    updated = fields.update_fields(record, {"path": NARROW})
    assert json.dumps(updated) == json.dumps(record | changes)


def test_field_follows_the_recording_that_it_names():
    audio = {"host_path": STUDIO, "guest_path": NARROW}
    record = {"host_start_sample": 5, "guest_start_sample": 5, "host_rate": 48000, "guest_rate": 8000}
    assert fields.update_fields(record, audio) == record | {"guest_start_sample": 10, "guest_rate": 16000}
    with pytest.raises(RowError, match="different rates"):
        fields.update_fields({"start_sample": 5}, audio)
