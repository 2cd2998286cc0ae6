"""Delimited text, as publishers and spreadsheets save it, read into one clean form."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from jaxlesion.data.sources import Source, walk
from jaxlesion.errors import InputError, some

IMAGE_COLUMNS = ("image", "image_id", "isic_id", "image_name")

_SUFFIXES = (".csv", ".tsv", ".tab", "")
_DELIMITERS = ",;\t"
_TITLE_ROWS = 30
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")


def is_table(source: Source) -> bool:
    """Whether the name could be a table's. Dataverse serves its metadata with no extension."""
    return source.suffix in _SUFFIXES


def read_table(source: Path | Source) -> pd.DataFrame:
    """A table of stripped strings, with lower-case column names, indexed by line number in the file.

    `source` may be a zip that holds one table. Titles, empty rows and repeats of the header are left
    out, and a decimal comma becomes a point.
    """
    if isinstance(source, Path):
        source = _only_table(source)
    try:
        text = source.read().decode("utf-8-sig")
        delimiter, start, header = _find_header(text)
        rows = {
            line: cells for line, cells in _rows(text, delimiter) if line > start and _names(cells) != header
        }
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{source} is not a table ({error}). Look for a quote that is left open.") from error
    if not header:
        raise InputError(f"{source} is empty. A table needs a header row and a row for each image.")
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise InputError(f"{source}, line {start}: two columns are named {some(repeated)}. Remove one.")
    _check_quotes(source, text, rows)
    for line, cells in rows.items():
        if any(cells[len(header) :]):
            raise InputError(
                f"{source}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                f"Put quotes around any value that holds {delimiter!r}."
            )
        rows[line] = (cells + [""] * len(header))[: len(header)]
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=header, dtype=str)
    return table.loc[:, table.columns != ""]


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """The column that answers to the first of `names`, with a space or a hyphen standing for `_`."""
    spelled = {re.sub(r"[\s-]+", "_", column): column for column in columns}
    return next((spelled[name] for name in names if name in spelled), None)


def _only_table(path: Path) -> Source:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the table in it.")
    found = [source for source in walk(path) if not source.member or is_table(source)]
    if len(found) != 1:
        raise InputError(f"{path} holds {len(found)} tables, not one. Unpack it and name the table.")
    return found[0]


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The delimiter, line and names of the header: the first of the fullest rows near the top.

    A row that names an image column comes before any other, since a title may be as full as the header.
    """
    candidates = [
        (delimiter, line, _names(cells))
        for delimiter in _DELIMITERS
        for line, cells in itertools.islice(_rows(text, delimiter), _TITLE_ROWS)
    ]

    def rank(candidate: tuple[str, int, list[str]]) -> tuple[bool, int]:
        names = candidate[2]
        return find_column(names, IMAGE_COLUMNS) is not None, sum(map(bool, names))

    return max(candidates, key=rank, default=(",", 0, []))


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        cells = [_clean(cell) for cell in row]
        if any(cells):
            yield line, cells
        line = reader.line_num + 1


def _check_quotes(source: Source, text: str, rows: dict[int, list[str]]) -> None:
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
