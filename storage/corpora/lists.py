"""A plain list: one path on each line. It has nothing to carry over, so no list is written for the new audio."""

from collections.abc import Iterable, Iterator, Sequence

from highband.storage.corpora import text
from highband.storage.corpora.base import CorpusFile, OpenOutput
from highband.storage.corpora.files import AudioSource, NewAudio
from highband.storage.corpora.resolver import is_audio_path


class PathList(CorpusFile):
    """A list whose items are paths."""

    @property
    def output_names(self) -> list[str]:
        """No files."""
        return []

    def read_items(self) -> Iterator[tuple[str, str]]:
        """Yield the path on each line that is not a comment."""
        lines = text.read_nonblank_lines(self.url)
        return ((f"{self.url}, line {number}", unquote(line)) for number, line in lines if not is_comment(line))

    def find_recordings(self, item: str) -> Sequence[AudioSource]:
        """Return the file at the path `item`."""
        return [self.resolver.resolve(item)]

    def update_item(self, item: str, new_audio: Sequence[NewAudio], output_directory: str) -> None:
        """Return nothing."""

    def write_items(self, items: Iterable[None], open_output: OpenOutput) -> None:
        """Write nothing."""


def unquote(cell: str) -> str:
    """Return `cell` without surrounding spaces and quotes, such as "Copy as path" adds on Windows."""
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def is_comment(line: str) -> bool:
    """Return whether `line` is ``# a comment``, and not the name ``#1.wav``."""
    return line.startswith("#") and (line[1:2].isspace() or not is_audio_path(line))
