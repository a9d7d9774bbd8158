"""The rows of a delimited text file, parsed so that a stray quote never absorbs the rows after it.

Tab-separated files follow two conventions. Spreadsheets and pandas quote a cell that holds a tab or a line break, and
Common Voice quotes nothing, though its sentences may begin with a quote. LJSpeech's ``|`` tables quote nothing either.
A row keeps its text, so every cell that is not replaced is written back byte for byte.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, tee
from typing import NamedTuple

MAX_CELL_CHARACTERS = 1 << 24
STRAY_QUOTE_MESSAGE = 'has a stray quote: close it, or put the whole cell in quotes and write a quote within it as ""'

type NumberedLines = Iterator[tuple[int, str]]


class DelimitedRow(NamedTuple):
    """The `text` that begins on a line, and its cells or why it has none. If it `is_literal`, quotes are only text."""

    line_number: int
    text: str
    cells: list[str]
    is_literal: bool = False
    error_message: str = ""


def parse_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of one `line`. If it leaves a quote open, the last cell ends with the line terminator."""
    if delimiter == "|":
        return _split_literally(line, delimiter)
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def parse_rows(lines: NumberedLines, delimiter: str, is_row: Callable[[list[str]], bool]) -> Iterator[DelimitedRow]:
    """Yield each row of `lines`. `is_row` tells whether a line's cells are a row, and not part of a quoted cell."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    (lines,) = tee(lines, 1)  # allows lookahead
    for number, line in lines:
        if len(line) > MAX_CELL_CHARACTERS:
            yield DelimitedRow(number, "", [], error_message=f"has more than {MAX_CELL_CHARACTERS:,} characters")
            continue
        cells = parse_line(line, delimiter)
        has_open_quote = bool(cells) and cells[-1].endswith(("\n", "\r"))
        if has_open_quote and (row := _parse_multiline_row(number, line, lines, delimiter, is_row)):
            yield row
        elif delimiter in "\t|" and (has_open_quote or len(cells) == line.count(delimiter) + 1):
            yield DelimitedRow(number, line, _split_literally(line, delimiter), is_literal=True)
        else:
            yield DelimitedRow(number, line, cells, error_message=STRAY_QUOTE_MESSAGE if has_open_quote else "")


def replace_cells(row: DelimitedRow, delimiter: str, values: Mapping[int, str]) -> str:
    """Return the text of `row` with new `values` by cell index. Quotes and spaces around a cell are kept."""
    body = row.text.rstrip("\r\n")
    if row.is_literal or '"' not in body:
        cells = body.split(delimiter)
    else:
        cells = re.findall(f'(?:^|{delimiter})( *"(?:[^"]|"")*+"?[^{delimiter}]*|[^{delimiter}]*)', body)
    for index, value in values.items():
        old_value = cells[index].strip()
        needs_quotes = old_value.startswith('"') or delimiter in value or ('"' in value and not row.is_literal)
        new_value = '"' + value.replace('"', '""') + '"' if needs_quotes else value
        cells[index] = cells[index].replace(old_value, new_value, 1)
    return delimiter.join(cells) + row.text[len(body) :]


def _parse_multiline_row(
    number: int, line: str, later_lines: NumberedLines, delimiter: str, is_row: Callable[[list[str]], bool]
) -> DelimitedRow | None:
    """Return the row that continues from `line`, and consume its `later_lines`. If its quote is stray, consume none."""
    reader = csv.reader(
        chain([line], _peek_lines(later_lines)), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        cells = next(reader)
    except csv.Error:
        return None
    spanned = [line, *islice(_peek_lines(later_lines), reader.line_num - 1)]
    if sum(is_row(_split_literally(text, delimiter)) for text in spanned) > 1:  # two stray quotes are valid CSV
        return None
    for _ in spanned[1:]:
        next(later_lines)
    return DelimitedRow(number, "".join(spanned), cells)


def _peek_lines(lines: NumberedLines) -> Iterable[str]:
    (copy,) = tee(lines, 1)
    return (line for _, line in copy)


def _split_literally(line: str, delimiter: str) -> list[str]:
    return line.rstrip("\r\n").split(delimiter)
