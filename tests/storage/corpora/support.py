"""Builders and readers of small corpora, for the tests of storage and of `extend`."""

import gzip
import io
import json
import tarfile

import numpy as np

from highband.storage import corpora
from highband.storage.audio.recording import DecodeError
from highband.storage.corpora.rewriting import ManifestWriter

RAMP = np.arange(16000, dtype=np.int16)  # two seconds at 8 kHz, in which each sample is its own index


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = text.encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return str(path)


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read_json_lines(path):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt") as file:
        return list(map(json.loads, file))


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return str(path)


def read_tar(path):
    with tarfile.open(path) as archive:
        return {header.name: archive.extractfile(header).read() for header in archive}


def read_utterances(source):
    """Return the speaker and the first and last samples of each utterance, or its error message."""
    results = []
    for file in corpora.list_utterances(str(source), "train"):
        try:
            with corpora.open_source(file) as recording:
                samples = recording.read_all() * 32768
            results.append((file.speaker, int(samples[0, 0]), int(samples[-1, 0])))
        except DecodeError as error:
            results.append(str(error))
    return results


def rewrite_manifest(source, output_directory, failed_name="", overwrite=False):
    """Write the manifest for 2 s of audio at 16 kHz in place of each recording, and return the rows' errors."""
    corpus = corpora.read_corpus(str(source))
    new_audio = {}
    failed = set()
    for file in corpus.files:
        if file.error_message or file.name == failed_name:
            failed.add(file.label)
        else:
            audio = corpora.NewAudio("", ".wav", 16000, 8000, 32000)
            new_audio[file.label] = audio._replace(url=f"{output_directory}/{audio.replace_suffix(file.name)}")
    writer = ManifestWriter(corpus.manifests, str(output_directory), "key", overwrite)
    writer.check(".wav", dict)
    return writer.write(new_audio, failed)[1]
