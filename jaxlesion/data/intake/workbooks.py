"""The cells of a workbook (xlsx, xlsb or xls), as text."""

import io
import zipfile
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from jaxlesion.data.intake.sources import Source
from jaxlesion.errors import InputError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_EXPANDED_BYTES = 200_000_000

# The cells of each row that is not empty, by line number.
Rows = dict[int, list[str]]


def read_sheets(source: Source) -> dict[str, Rows]:
    """The visible sheets that hold anything. A formula gives the value that was saved with it."""
    if source.suffix == ".ods":  # Its merged cells cannot be told from blank ones.
        raise InputError(f"{source} is in a format that is not read. Save it as xlsx.")
    content = io.BytesIO(source.read())
    try:
        members = zipfile.ZipFile(content).infolist() if zipfile.is_zipfile(content) else []
        if sum(member.file_size for member in members) > MAX_EXPANDED_BYTES:
            raise InputError(
                f"{source} expands to more than {MAX_EXPANDED_BYTES // 10**6} MB. "
                "Remove the columns that are not needed, or save it as CSV."
            )
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        sheets = {
            sheet.name: _rows(book.get_sheet_by_name(sheet.name, load_merged_cells=True))
            for sheet in book.sheets_metadata
            if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{source} is not a readable workbook ({error}). Save it as CSV UTF-8.") from error
    return {title: rows for title, rows in sheets.items() if rows}


def _rows(sheet: CalamineSheet) -> Rows:
    if sheet.start is None:
        return {}
    rows = {
        line: cells
        for line, values in enumerate(sheet.iter_rows(), 1)
        if values.count("") < len(values) and any(cells := list(map(_text, values)))
    }
    # A cell that is merged over several rows is stored in the first, and speaks for them all.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        column, first = left - sheet.start[1], rows.get(top + 1, [])
        if 0 <= column < len(first):
            for line in range(top + 2, min(bottom + 1, next(reversed(rows))) + 1):
                if line in rows:
                    rows[line][column] = first[column]
    return rows


def _text(value: Any) -> str:
    # A workbook stores every number as a float, ids included.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
