"""A table as LaTeX, for the booktabs package."""

import pandas as pd

from jaxlesion.reporting.tables import as_text

_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {letter: f"\\text{name}{{}}" for letter, name in _NAMED.items()}
    # At the start of a row, these would be read as options of the line before.
    | {"[": "{[}", "*": "{*}", "(": "{(}", "\n": " "}
)


def tabular(table: pd.DataFrame) -> str:
    headings, rows = as_text(table)
    first, *others = (
        " & ".join(cell.translate(_ESCAPES) for cell in cells) + r" \\"
        for cells in (headings, *([" ".join(cell).strip() for cell in row] for row in rows))
    )
    opening = f"\\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}"
    return "\n".join(
        [opening, r"\toprule", first, r"\midrule", *others, r"\bottomrule", r"\end{tabular}", ""]
    )
