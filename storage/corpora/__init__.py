"""Corpora: finding their audio, reading it, and writing a corpus of the same format for new audio.

Each format is one module that implements `base.CorpusFile`: `lists`, `tables`, `kaldi`, `nemo`, `lhotse`, `shar`,
`webdataset` and `parquet`. `formats` detects the format, `discovery` lists a source's audio, and `rewriting` enforces
the invariants that hold for all of them.
"""

lazy from highband.storage.corpora.discovery import list_recordings, list_utterances, read_corpus, read_speech
lazy from highband.storage.corpora.files import AudioSource, NewAudio
lazy from highband.storage.corpora.formats import is_corpus
lazy from highband.storage.corpora.reading import open_source
lazy from highband.storage.corpora.timit import SPLITS, Split
lazy from highband.storage.corpora.wideband import NoHighbandError, read_wideband_segments

__all__ = [
    "SPLITS",
    "AudioSource",
    "NewAudio",
    "NoHighbandError",
    "Split",
    "is_corpus",
    "list_recordings",
    "list_utterances",
    "open_source",
    "read_corpus",
    "read_speech",
    "read_wideband_segments",
]
