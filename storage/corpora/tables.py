"""A delimited table: columns of paths, and optionally a header and columns of speakers, starts and ends."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple

from highband.pipeline.errors import HighbandError
from highband.storage.corpora import delimited, fields, text
from highband.storage.corpora.base import CorpusFile, OpenOutput
from highband.storage.corpora.delimited import DelimitedRow
from highband.storage.corpora.files import AudioSource, NewAudio, RowError, Segment
from highband.storage.corpora.lists import is_comment, unquote
from highband.storage.corpora.resolver import PathResolver, is_audio_path

LAYOUT_LINE_COUNT = 100  # the header and a first row are looked for in so many lines
LAYOUT_LINE_CHARACTERS = 100_000
DELIMITERS = ",;\t|"
ID_TEMPLATES = ("wavs/{}.wav", "wav/{}.wav", "{}.wav")  # LJSpeech, Piper and Coqui name a file by its stem
TIME_COLUMN = re.compile(
    r"(seg(ment)?[ _]?)?(?P<role>start|begin|onset|offset|end|stop|duration)([ _]?time)?"
    r"[ _]?[(\[]?(s|secs?|seconds|(?P<ms>ms|msec|milliseconds)|(?P<samples>samples?))?[)\]]?"
)
TIME_ROLES = {"begin": "start", "onset": "start", "offset": "start", "stop": "end"}
DECIMAL_COMMA = re.compile(r"^([\d:]+),(\d+)$")
THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")  # or a decimal, which is certain only between semicolons
CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)")
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")

type Values = dict[str, str]  # a row's cells by column name


class NoPathColumnError(HighbandError):
    """A table refers to no audio."""


class TableLayout(NamedTuple):
    """How a table is laid out.

    Attributes
    ----------
    preamble_line_count
        Lines before the first row: titles and the header.
    header
        The header's cells. It is empty if the table has none.
    path_index
        Index of the column of the main recording.
    id_template
        Turns that column's value into a path, if it holds IDs.
    """

    delimiter: str
    preamble_line_count: int
    header: list[str]
    path_index: int
    id_template: str = ""


class TimeColumn(NamedTuple):
    """A column of times, which are `in_samples` or else have `units_per_second`."""

    name: str
    in_samples: bool
    units_per_second: int


class Table(CorpusFile):
    """A table whose items are `DelimitedRow`s. Titles, the header, comments and blank rows refer to no audio."""

    def __init__(self, url: str, resolver: PathResolver | None = None) -> None:
        super().__init__(url, resolver)
        self.layout = _detect_layout(url, self.resolver)
        self._columns: list[str] = []
        self._add_columns(self.layout.header or [""] * (self.layout.path_index + 1))
        self._path_column = self._columns[self.layout.path_index]
        self._time_columns = _find_time_columns([name.lower() for name in self._columns])

    def check_suffix(self, suffix: str) -> None:
        """Refuse anything but WAV for a table of IDs, whose tools append ``.wav``."""
        if self.layout.id_template and suffix != ".wav":
            raise HighbandError(f"{self.url}: names its files by ID, so --format must be wav, got {suffix[1:]}")

    def read_items(self) -> Iterator[tuple[str, DelimitedRow]]:
        """Yield every row, and the lines above them."""
        lines = enumerate(text.read_lines(self.url), start=1)
        for number, line in islice(lines, self.layout.preamble_line_count):
            yield f"{self.url}, line {number}", DelimitedRow(number, line, [])
        for row in delimited.parse_rows(lines, self.layout.delimiter, self._is_row):
            yield f"{self.url}, line {row.line_number}", row

    def find_recordings(self, item: DelimitedRow) -> Sequence[AudioSource]:
        """Return the file of each cell that refers to audio."""
        values = self._get_values(item)
        if values and self._time_columns:
            self._check_times({name.lower(): value for name, value in values.items()})
        return [self.resolver.resolve(path) for path in self._find_paths(values).values()]

    def find_utterances(self, item: DelimitedRow) -> Sequence[AudioSource]:
        """Return the segment of the row's main recording."""
        if not (values := self._get_values(item)):
            return []
        if self._time_columns and "".join(item.cells[len(self.layout.header) :]).strip():
            raise RowError("has more cells than the header: put a cell that holds a comma in quotes")
        file = self.resolver.resolve(next(iter(self._find_paths(values).values())))
        values = {name.lower(): value for name, value in values.items()}
        return [file._replace(speaker=fields.get_speaker(values) or file.speaker, segment=self._parse_segment(values))]

    def update_item(self, item: DelimitedRow, new_audio: Sequence[NewAudio], output_directory: str) -> str:
        """Return the row's text with new paths, rates and sample counts."""
        values = self._get_values(item)
        old_paths = self._find_paths(values)
        audio_by_column = dict(zip(old_paths, new_audio, strict=True))
        updated = fields.update_fields(values, audio_by_column)
        for column, audio in audio_by_column.items():
            path = self.resolver.format_path(old_paths[column], audio.url, output_directory)
            if old_paths[column] == values[column]:
                updated[column] = path
            elif path != old_paths[column]:
                raise RowError(f"its ID must name {old_paths[column]}, but its output is {path}: rename one recording")
        changes = {index: updated[name] for index, name in enumerate(values) if updated[name] != values[name]}
        return delimited.replace_cells(item, self.layout.delimiter, changes)

    def write_items(self, items: Iterable[str], open_output: OpenOutput) -> None:
        """Write the rows, after the source's byte order mark if it has one."""
        has_mark = next(text.read_byte_lines(self.url)).startswith(codecs.BOM_UTF8)
        with text.open_compressed(open_output(self.name), self.url) as stream:
            stream.write(codecs.BOM_UTF8 if has_mark else b"")
            stream.writelines(line.encode(errors="surrogateescape") for line in items)

    def _add_columns(self, names: Iterable[str]) -> None:
        """Append columns. Spaces make a repeated or empty name unique, and change none of its words."""
        for name in names:
            self._columns.append(name if name and name not in self._columns else name + " " * (len(self._columns) + 1))

    def _is_row(self, cells: list[str]) -> bool:
        path = "".join(cells[self.layout.path_index : self.layout.path_index + 1])
        return len(cells) >= min(len(self.layout.header), 2) and is_audio_path(path.strip('" '))

    def _get_values(self, row: DelimitedRow) -> Values:
        """Return the cells of `row` by column name, or nothing if it is blank or a comment."""
        if row.error_message:
            raise RowError(row.error_message)
        cells = list(map(unquote, row.cells))
        filled = list(filter(None, cells))
        if not filled or (len(filled) == 1 and is_comment(filled[0])):
            return {}
        self._add_columns([""] * (len(cells) - len(self._columns)))
        return dict(zip(self._columns, cells, strict=False))

    def _find_paths(self, values: Values) -> Values:
        """Return the paths of a row's recordings by column name."""
        if not values:
            return {}
        if self.layout.id_template and (identifier := values.get(self._path_column)):
            return {self._path_column: self.layout.id_template.format(identifier.removesuffix(".wav"))}
        return {column: values[column] for column in self.resolver.find_path_fields(values, self._path_column)}

    def _check_times(self, values: Values) -> None:
        """Refuse a segment that is impossible. Times of day, dates, zeros and missing values are only carried over."""
        columns = self._time_columns
        start, end = (values.get(columns[role].name, "") if role in columns else "" for role in ("start", "end"))
        are_numbers = PLAIN_NUMBER.fullmatch(start) and PLAIN_NUMBER.fullmatch(end)
        if are_numbers and float(end) > 0 and not 0 <= float(start) <= float(end):
            self._parse_segment(values)

    def _parse_segment(self, values: Values) -> Segment | None:
        """Return the segment that a row names. A duration without a start only describes the recording."""
        columns = {role: column for role, column in self._time_columns.items() if self._has_value(values, column)}
        if "end" in columns or "start" not in columns:
            columns.pop("duration", None)
        if not columns:
            return None
        if "start" in self._time_columns and "start" not in columns:
            raise RowError("has an end but no start: fill that in")
        units = {column.in_samples for column in columns.values()}
        if len(units) > 1:
            raise RowError("gives one time in samples and another in seconds: use one unit")
        times = {role: self._parse_time(values[column.name], column) for role, column in columns.items()}
        start = times.get("start", 0.0)
        end = start + times["duration"] if "duration" in times else times.get("end")
        return fields.make_segment(start, end, units.pop())

    @staticmethod
    def _has_value(values: Values, column: TimeColumn) -> bool:
        return values.get(column.name, "").lower() not in fields.MISSING_VALUES

    def _parse_time(self, cell: str, column: TimeColumn) -> float:
        if column.in_samples and fields.GROUPED_INTEGER.fullmatch(cell) and "." not in cell:
            cell = re.sub(r"\D", "", cell)
        elif self.layout.delimiter == ";" or not THOUSANDS.fullmatch(cell):
            cell = DECIMAL_COMMA.sub(r"\1.\2", cell)
        if clock := CLOCK_TIME.fullmatch(cell):
            hours, minutes, seconds = map(float, clock.groups("0"))
            return 3600 * hours + 60 * minutes + seconds
        return fields.parse_time(cell, column.name) / column.units_per_second


def _detect_layout(url: str, resolver: PathResolver) -> TableLayout:
    """Return the layout for the delimiter that best separates a path from the rest of the first row."""
    lines = [line[:LAYOUT_LINE_CHARACTERS] for line in islice(text.read_lines(url), LAYOUT_LINE_COUNT)]
    delimiters = "\t" + DELIMITERS if text.get_format_suffix(url) == ".tsv" else DELIMITERS
    grids = {mark: [list(map(unquote, delimited.parse_line(line, mark))) for line in lines] for mark in delimiters}
    candidates = [found for mark, grid in grids.items() if (found := _find_path_layout(mark, grid))]
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1]
    for (delimiter, grid), template in product(grids.items(), ID_TEMPLATES):
        for index, cells in enumerate(grid):
            with suppress(RowError):
                if len(cells) > 1 and cells[0] and resolver.exists(template.format(cells[0])):
                    has_header = index > 0 and _is_id_header(grid[0])
                    return TableLayout(delimiter, int(has_header), grid[0] if has_header else [], 0, template)
    for (index, _), (delimiter, grid) in product(enumerate(lines), grids.items()):
        if (path_index := _find_path_column(grid[index])) is not None:  # its files have no audio suffix
            return TableLayout(delimiter, index + 1, grid[index], path_index)
    raise NoPathColumnError(f"{url}: has no column of audio paths: name one `path` in its header")


def _find_path_layout(delimiter: str, grid: list[list[str]]) -> tuple[tuple[bool, bool, int], TableLayout] | None:
    """Return the score and the layout of a table in whose `grid` of cells some have an audio suffix."""
    row_indices = [
        index for index, cells in enumerate(grid) if any(map(is_audio_path, cells)) and not is_comment(cells[0])
    ]
    if not row_indices:
        return None
    # A title may mention a file, so a row under a named header is preferred to an earlier one without.
    named = [index for index in range(row_indices[-1]) if _find_path_column(grid[index]) is not None]
    named = [index for index in named if index not in row_indices]
    first = next(index for index in row_indices if not named or index > named[0])
    cells = grid[first]
    audio_indices = [index for index, cell in enumerate(cells) if is_audio_path(cell)]
    above = [index for index in range(first) if any(grid[index]) and not is_comment(grid[index][0])]
    headers = [index for index in named if index < first] or [i for i in above if _is_filled(grid[i], audio_indices)]
    header = grid[headers[-1]] if headers else []
    path_index = _find_path_column(header, audio_indices)
    is_named = path_index is not None
    path_index = audio_indices[0] if path_index is None else path_index
    is_separated = not any(mark in cells[audio_indices[0]] for mark in DELIMITERS)
    layout = TableLayout(delimiter, headers[-1] + 1 if headers else 0, header, path_index)
    return (is_named, is_separated, len(cells)), layout


def _is_filled(cells: list[str], indices: list[int]) -> bool:
    return all(index < len(cells) and cells[index].lower() not in fields.MISSING_VALUES for index in indices)


def _is_id_header(cells: list[str]) -> bool:
    return bool(cells) and not any(map(str.isdigit, cells[0]))


def _find_path_column(header: list[str], preferred: Sequence[int] = ()) -> int | None:
    """Return the index of the column that is named as a path, if possible one of the `preferred` indices."""
    names = [cell.lower() for cell in header]
    indices = [names.index(name) for name in fields.PATH_NAMES if name in names]
    return min(indices, key=lambda index: index not in preferred, default=None)


def _find_time_columns(names: list[str]) -> dict[str, TimeColumn]:
    """Return the first column for each of ``start``, ``end`` and ``duration`` among the lower-case `names`."""
    is_speechbrain = fields.SPEECHBRAIN_NAMES.issubset(names)
    matches = list(filter(None, map(TIME_COLUMN.fullmatch, names)))
    has_onset = any(match["role"] == "onset" for match in matches)
    roles = TIME_ROLES | {"offset": "end"} if has_onset else TIME_ROLES
    columns: dict[str, TimeColumn] = {}
    for match in matches:
        role = roles.get(match["role"], match["role"])
        in_samples = bool(match["samples"]) or (is_speechbrain and role != "duration")
        columns.setdefault(role, TimeColumn(match[0], in_samples, 1000 if match["ms"] else 1))
    return columns
