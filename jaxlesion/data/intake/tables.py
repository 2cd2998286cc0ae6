"""Delimited text and workbooks, as publishers and spreadsheets save them, read into one clean form."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.intake.columns import IMAGE_COLUMNS, USUAL, find_column, find_columns
from jaxlesion.data.intake.workbooks import Rows, read_sheets
from jaxlesion.data.sources import Source, walk
from jaxlesion.errors import InputError, some

MAX_BYTES = 100_000_000
# Files that are meant as tables. Others may be: Dataverse serves its metadata with no extension.
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".ods")

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 30
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_KNOWN = [name for names in USUAL.values() for name in names]


def is_table(source: Source) -> bool:
    """Whether the name could be a table's."""
    return source.suffix in (*TABLE_SUFFIXES, ".txt", "")


def read_table(source: Path | Source, named: Sequence[str] = ()) -> pd.DataFrame:
    """A table of stripped strings, with lower-case column names, indexed by line number in the file.

    `source` may be a zip that holds one table, and `named` are columns that help to find the header. Titles,
    empty rows and repeats of the header are left out, and a decimal comma becomes a point.
    `attrs["spelled"]` has each column's name as it was written.
    """
    if isinstance(source, Path):
        source = _only_table(source)
    if source.suffix in (".xls", ".ods"):
        raise InputError(f"{source} is in a format that is not read. Save it as xlsx or as CSV UTF-8.")
    if source.size > MAX_BYTES:
        raise InputError(
            f"{source} is larger than {MAX_BYTES // 10**6} MB. Remove columns that are not needed."
        )
    read = _workbook_rows if source.suffix in (".xlsx", ".xlsm") else _text_rows
    rows = read(source, named)
    if not rows:
        raise InputError(f"{source} is empty. A table needs a header row and a row for each image.")
    start, _ = _find_header(rows, named)
    spelled, header = rows[start], _names(rows[start])
    if repeated := sorted(set(pd.Series(header)[pd.Index(header).duplicated()]) - {""}):
        raise InputError(f"{source}, line {start}: two columns are named {some(repeated)}. Remove one.")
    body = {}
    for line, cells in rows.items():
        if line <= start or _names(cells) == header:
            continue
        # A note beside a workbook's table moves no cell, as a stray separator does.
        if read is _text_rows and any(cells[len(header) :]):
            raise InputError(
                f"{source}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                "Put quotes around any value that holds the separator."
            )
        if any(cells[: len(header)]):
            body[line] = (cells + [""] * len(header))[: len(header)]
    table = pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=str)
    table = table.loc[:, table.columns != ""]
    table.attrs["spelled"] = dict(zip(header, spelled, strict=True))
    return table


def _only_table(path: Path) -> Source:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the table in it.")
    found = [source for source in walk(path) if not source.member or is_table(source)]
    # A publisher's zip holds licence texts too.
    found = [source for source in found if source.suffix in TABLE_SUFFIXES] or found
    if len(found) != 1:
        raise InputError(f"{path} holds {len(found)} tables, not one. Unpack it and name the table.")
    return found[0]


def _find_header(rows: Rows, named: Sequence[str]) -> tuple[int, tuple[int, int]]:
    """The line and rank of the first row near the top that names the most known columns, or is fullest."""
    ranks = {
        line: (len(find_columns(cells, [*named, *_KNOWN])), sum(map(bool, cells)))
        for line, cells in itertools.islice(rows.items(), _TITLE_ROWS)
    }
    return max(ranks.items(), key=lambda item: item[1], default=(0, (0, 0)))


def _workbook_rows(source: Source, named: Sequence[str]) -> Rows:
    sheets = read_sheets(source)
    headers = {title: _find_header(rows, named) for title, rows in sheets.items()}
    about_images = [
        title
        for title, (line, (_, filled)) in headers.items()
        if filled > 1 and find_column(sheets[title][line], [*named, *IMAGE_COLUMNS])
    ]
    if about_images[1:]:
        raise InputError(
            f"{source} lists images on the sheets {some(about_images)}. Keep one, or save each as a file."
        )
    best = max(about_images or sheets, key=lambda title: headers[title][1], default="")
    return sheets.get(best, {})


def _text_rows(source: Source, named: Sequence[str]) -> Rows:
    try:
        text = source.read().decode("utf-8-sig")
        tops = {mark: dict(itertools.islice(_split(text, mark), _TITLE_ROWS)) for mark in _DELIMITERS}
        rows = dict(_split(text, max(tops, key=lambda mark: _find_header(tops[mark], named)[1])))
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{source} is not a table ({error}). Look for a quote that is left open.") from error
    _check_quotes(source, text, rows)
    return rows


def _split(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        cells = [_clean(cell) for cell in row]
        if any(cells):
            yield line, cells
        line = reader.line_num + 1


def _check_quotes(source: Source, text: str, rows: Rows) -> None:
    """A quote that is never closed would take the rows below it into one cell."""
    lines = io.StringIO(text, newline="").readlines()
    for line, following in itertools.pairwise([*rows, len(lines) + 1]):
        spans_lines = following > line + 1 and re.search("[\r\n]", "".join(rows[line]))
        if spans_lines and "".join(lines[line - 1 : following - 1]).count('"') % 2:
            raise InputError(f"{source}, line {line}: a quote is left open. Close or remove it.")


def _clean(cell: str) -> str:
    cell = cell.strip()
    return cell.replace(",", ".") if "," in cell and _DECIMAL_COMMA.fullmatch(cell) else cell


def _names(cells: list[str]) -> list[str]:
    return [cell.lower() for cell in cells]
