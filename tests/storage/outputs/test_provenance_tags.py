import io

import numpy as np
import pytest
import soundfile

from highband.storage.audio import encoding
from highband.storage.outputs import provenance_tags

SAMPLES = np.random.default_rng(0).uniform(-1, 1, (1001, 1)).astype(np.float32)


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_tag_detects_change_to_any_byte(tmp_path, format):
    path = tmp_path / "a"
    with encoding.open_writer(
        str(path), encoding.OutputFormat(format), provenance_tags.add_blank_tag({"title": "Sète"}, 20)
    ) as write:
        write(SAMPLES)
    provenance_tags.write_tag(str(path), b'{"a":1}')
    content = path.read_bytes()
    assert provenance_tags.read_tag(io.BytesIO(content)) == (b'{"a":1}', True)
    assert len(soundfile.read(path)[0]) == len(SAMPLES)
    for offset in range(0, len(content), 7):
        changed = bytearray(content)
        changed[offset] ^= 1
        tag = provenance_tags.read_tag(io.BytesIO(changed))
        assert tag is None or not tag.is_intact
