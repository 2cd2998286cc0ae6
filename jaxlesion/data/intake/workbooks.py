"""The cells of an xlsx workbook, as text."""

import io
import warnings
import zipfile
from typing import Any

from jaxlesion.data.sources import Source
from jaxlesion.errors import InputError

MAX_EXPANDED_BYTES = 200_000_000
MAX_CELLS = 20_000_000

# The cells of each row that is not empty, by line number.
Rows = dict[int, list[str]]


def read_sheets(source: Source) -> dict[str, Rows]:
    """The visible sheets that hold anything. A formula gives the value that was saved with it."""
    import openpyxl

    content = io.BytesIO(source.read())
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MAX_EXPANDED_BYTES:
            raise _too_large(source, f"expands to more than {MAX_EXPANDED_BYTES // 10**6} MB")
        # openpyxl warns of styles and extensions, which are not read.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
            sheets = {s.title: _rows(source, s) for s in book.worksheets if s.sheet_state == "visible"}
    except InputError:
        raise
    except Exception as error:  # A damaged workbook fails in zipfile, in the XML parser or in openpyxl.
        raise InputError(f"{source} is not a readable workbook ({error}). Save it again as xlsx.") from error
    return {title: rows for title, rows in sheets.items() if rows}


def _rows(source: Source, sheet: Any) -> Rows:
    # The stated size can be wrong, or span every cell that was ever formatted.
    sheet.reset_dimensions()
    rows, count = {}, 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if (count := count + len(values) + 1) > MAX_CELLS:
            raise _too_large(source, f"has more than {MAX_CELLS // 10**6} million cells")
        if any(cells := ["" if value is None else str(value).strip() for value in values]):
            rows[line] = cells
    return rows


def _too_large(source: Source, cause: str) -> InputError:
    return InputError(f"{source} {cause}. Remove the columns that are not needed, or save it as CSV.")
