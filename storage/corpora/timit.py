"""Detecting a TIMIT directory, and splitting it as the thesis does (section 3.2.10)."""

import re
from typing import Literal, NamedTuple

from highband.pipeline.errors import HighbandError
from highband.storage.corpora.files import AudioSource

Split = Literal["train", "test"]
SPLITS: tuple[Split, Split] = ("train", "test")
TIMIT_PATH = re.compile(r"/(train|test)/dr[1-8]/([fm][a-z]{3}\d)/(s[aix]\d+)\.[^/]+$")
MIN_MATCHING_FRACTION = 0.9  # of a directory's files, if it is TIMIT
CORE_TEST_SPEAKERS = """mdab0 mwbt0 felc0 mtas1 mwew0 fpas0 mjmp0 mlnt0 fpkt0 mlll0 mtls0 fjlm0
    mbpm0 mklt0 fnlp0 mcmj0 mjdh0 fmgd0 mgrt0 mnjm0 fdhc0 mjln0 mpam0 fmld0""".split()  # noqa: SIM905


class TimitUtterance(NamedTuple):
    """The components of a TIMIT path, in lower case."""

    split: str
    speaker: str
    sentence: str

    @property
    def is_in_thesis(self) -> bool:
        """Whether the thesis uses it: not the SA sentences, which everyone reads, and only core test speakers."""
        return not self.sentence.startswith("sa") and (self.split == "train" or self.speaker in CORE_TEST_SPEAKERS)


def select_split(files: list[AudioSource], split: Split, source: str) -> tuple[list[AudioSource], Split]:
    """Return the thesis's utterances of `split` if `files` are TIMIT, and otherwise all of them, with their split.

    A directory that holds only the other split gives that one.
    """
    matches = ((TIMIT_PATH.search(file.url.lower()), file) for file in files)
    matched = [(TimitUtterance(*match.groups()), file) for match, file in matches if match]
    if len(matched) < MIN_MATCHING_FRACTION * len(files):
        return files, split
    unique = dict(reversed(matched))  # some copies hold each utterance twice
    present = {utterance.split for utterance in unique}
    split = next(candidate for candidate in (split, *SPLITS) if candidate in present)
    selected = [
        file._replace(speaker=utterance.speaker)
        for utterance, file in unique.items()
        if utterance.split == split and utterance.is_in_thesis
    ]
    if not selected:
        raise HighbandError(f"{source}: is TIMIT, but has none of the thesis's {split} utterances")
    return sorted(selected), split
