"""Tables as publishers and spreadsheets save them, read into one clean form."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxlesion.data.intake import workbooks
from jaxlesion.data.intake.columns import IMAGE_COLUMNS, USUAL, find_column, find_columns
from jaxlesion.data.intake.sources import Source, walk
from jaxlesion.data.intake.workbooks import Rows
from jaxlesion.errors import InputError, some
from jaxlesion.runtime.lazy import pd

# ISIC 2024's metadata has 257 MB and 22 million cells.
MAX_BYTES = 300_000_000
MAX_CELLS = 30_000_000
MAX_COLUMNS = 5_000
_RECORDS = (".jsonl", ".parquet")
# Files that are meant as tables. Others may be: Dataverse serves its metadata with no extension.
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *_RECORDS, *workbooks.SUFFIXES)

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 30
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_KNOWN = [name for names in USUAL.values() for name in names]


def is_table(source: Source) -> bool:
    """Whether the name could be a table's."""
    return source.suffix in (*TABLE_SUFFIXES, ".txt", "")


def read_table(source: Path | Source, named: Sequence[str] = (), header: Sequence[str] = ()) -> pd.DataFrame:
    """A table of stripped strings, with lower-case column names, indexed by line number in the file.

    `source` may be a zip that holds one table, and `named` are columns that help to find the header.
    `header` names the columns of a file that may have no header row. Titles, empty rows, repeats of the
    header and columns without a name are left out, and a decimal comma becomes a point.
    `attrs["spelled"]` has each column's name as it was written.
    """
    if isinstance(source, Path):
        source = _only_table(source)
    if source.size > MAX_BYTES:
        raise _too_large(source, f"is larger than {MAX_BYTES // 10**6} MB")
    readers = dict.fromkeys(workbooks.SUFFIXES, _workbook_rows) | dict.fromkeys(_RECORDS, _record_rows)
    read = readers.get(source.suffix, _text_rows)
    rows = read(source, [*named, *header])
    if not any(rows.values()):
        raise InputError(f"{source} is empty. A table needs a header row and a row for each image.")
    start, _ = _find_header(rows, [*named, *header])
    spelled = rows[start]
    if header and not find_columns(spelled, header):
        start, spelled = start - 1, list(header)
    # A spreadsheet can save thousands of empty columns, so only those with a name are ever laid out.
    places = [place for place, name in enumerate(spelled) if name]
    names = [spelled[place].lower() for place in places]
    if len(names) > MAX_COLUMNS:
        raise _too_large(source, f"has more than {MAX_COLUMNS:,} columns")
    if len(names) * len(rows) > MAX_CELLS:
        raise _too_large(source, f"has more than {MAX_CELLS // 10**6} million cells")
    if repeated := sorted(set(pd.Series(names)[pd.Index(names).duplicated()])):
        raise InputError(f"{source}, line {start}: two columns are named {some(repeated)}. Remove one.")
    body = {}
    for line, row in rows.items():
        if line <= start:
            continue
        # A note beside a workbook's table moves no cell, as a stray separator does.
        if read is _text_rows and any(row[len(spelled) :]):
            raise InputError(
                f"{source}, line {line}: {len(row)} cells under a header of {len(spelled)}. "
                "Put quotes around any value that holds the separator."
            )
        cells = [row[place] if place < len(row) else "" for place in places]
        if any(cells) and any(cell.lower() != name for cell, name in zip(cells, names, strict=True)):
            body[line] = cells
    table = pd.DataFrame(list(body.values()), index=list(body), columns=names, dtype=str)
    table.attrs["spelled"] = {name: spelled[place] for name, place in zip(names, places, strict=True)}
    return table


def _too_large(source: Source, cause: str) -> InputError:
    return InputError(f"{source} {cause}. Remove the columns that are not needed.")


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
        line: (len(find_columns(filter(None, cells), [*named, *_KNOWN])), _filled(cells))
        for line, cells in itertools.islice(rows.items(), _TITLE_ROWS)
    }
    return max(ranks.items(), key=lambda item: item[1], default=(0, (0, 0)))


def _filled(cells: Sequence[str]) -> int:
    """pandas and R write row numbers under no name, which must not count against a header."""
    return len(cells) if cells[2:] and all(cells[1:]) else sum(map(bool, cells))


def _workbook_rows(source: Source, named: Sequence[str]) -> Rows:
    sheets = workbooks.read_sheets(source)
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
        text = _text(source)
        tops = {mark: dict(itertools.islice(_split(text, mark), _TITLE_ROWS)) for mark in _DELIMITERS}
        rows = dict(_split(text, max(tops, key=lambda mark: _find_header(tops[mark], named)[1])))
    except csv.Error as error:
        raise InputError(f"{source} is not a table ({error}). Look for a quote that is left open.") from error
    _check_quotes(source, text, rows)
    return rows


def _text(source: Source) -> str:
    content = source.read()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not UTF-8 text. Save it as CSV UTF-8.") from error


def _record_rows(source: Source, named: Sequence[str]) -> Rows:
    """Hugging Face's two other forms of `metadata.csv`. The header takes line 0."""
    try:
        if source.suffix == ".parquet":
            records = pd.read_parquet(io.BytesIO(source.read()), dtype_backend="pyarrow").astype(object)
        else:
            lines = filter(str.strip, _text(source).split("\n"))
            records = pd.DataFrame([dict(json.loads(line)) for line in lines], dtype=object)
    except (ValueError, TypeError) as error:
        raise InputError(f"{source} does not hold one record for each image ({error}).") from error
    cells = records.astype(str).mask(records.isna(), "").map(str.strip)
    return dict(enumerate([list(map(str, records.columns)), *cells.to_numpy().tolist()]))


def _split(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        cells = [_clean(cell) if "," in cell else cell for cell in map(str.strip, row)]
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
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
