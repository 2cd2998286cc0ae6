"""Writes benchmark rows into a Markdown page, in which each case's table follows a line `<!-- case -->`."""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxlesion.errors import InputError
from jaxlesion.reporting.benchmark import Row, cells, compared
from jaxlesion.runtime.files import replacing

_TABLE = re.compile(r"^<!-- (\w+) -->\n((?:\|.*\n)*)", re.MULTILINE)


def check(path: Path) -> None:
    if not _TABLE.search(path.read_text("utf-8")):
        raise InputError(f"{path} has no line such as <!-- lattice --> to put a table under.")


def _split(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def update(path: Path, rows: Sequence[Row]) -> None:
    """Replaces the line of each work and JAX version that was measured, unless a baseline disagreed."""

    def rewritten(match: re.Match[str]) -> str:
        old = [_split(line) for line in match[2].splitlines()]
        lines = {tuple(line[:2]): dict(zip(old[0], line, strict=True)) for line in old[2:]}
        for baselines in compared([row for row in rows if row["case"] == match[1]]):
            if all(row.get("agrees", True) for row in baselines):
                line = {"Work": baselines[0]["work"], "JAX": baselines[0]["jax"], **cells(baselines)}
                lines[line["Work"], line["JAX"]] = line
        if not lines:
            return match[0]
        works = [work for work, _ in lines]
        ordered = sorted(lines.values(), key=lambda line: (works.index(line["Work"]), line["JAX"]))
        columns = list(dict.fromkeys(column for line in ordered for column in line))
        body = [f"| {' | '.join(line.get(column, '') for column in columns)} |" for line in ordered]
        return "\n".join(
            [f"<!-- {match[1]} -->", f"| {' | '.join(columns)} |", "|---" * len(columns) + "|", *body, ""]
        )

    text = _TABLE.sub(rewritten, path.read_text("utf-8"))
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")
