"""`report.html`, which needs no other file, and its tables and figures under `report/`."""

import base64
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from jaxlesion.reporting import figures, latex, sections, tables, tripod, words
from jaxlesion.reporting.section import Section
from jaxlesion.reporting.submission import write_csv
from jaxlesion.runtime.files import replacing

Entry = Mapping[str, Any]


def write_report(path: Callable[[str], Path], metrics: Entry, report_data: Sequence[Entry]) -> None:
    """`path` gives the place of each file that is written. `report_data` has an entry for each split."""

    def write(name: str, content: bytes) -> None:
        with replacing(path(name)) as temporary:
            temporary.write_bytes(content)

    def saved(section: Section, folder: str = "report") -> dict[str, Any]:
        for name, table in {**section.tables, **section.data}.items():
            write_csv(path(f"{folder}/{name}.csv"), table)
        for name, table in section.tables.items():
            write(f"{folder}/{name}.tex", latex.tabular(table).encode(errors="replace"))
        drawn = []
        for name, figure in section.figures.items():
            write(f"{folder}/{name}.svg", content := figures.svg(figure))
            write(f"{folder}/{name}.pdf", figures.pdf(figure))
            width = round(100 * figure.get_figwidth())
            drawn.append({"name": name, "width": width, "data": base64.b64encode(content).decode()})
        shown = {name: tables.as_text(table) for name, table in section.tables.items()}
        return {"title": section.title, "text": section.text, "tables": shown, "figures": drawn}

    splits, several = metrics["splits"], len(metrics["splits"]) > 1
    with figures.style():
        parts = [
            [
                saved(section, f"report/fold{split['fold']}" if several else "report")
                for section in sections.of_split(split, metrics["protocol"], own)
            ]
            for split, own in zip(splits, report_data, strict=True)
        ]
        overall = list(map(saved, sections.of_run(metrics)))
    methods = tripod.section(metrics)
    write("report/methods.txt", f"{methods.text}\n".encode(errors="replace"))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxlesion.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html.jinja").render(
        **metrics,
        leak=words.leak(splits),
        leaks=any(split["least_leak"] for split in splits),
        decided_by=words.DECISIONS[metrics["decision"]],
        sizes=saved(Section("", "", {"splits": tables.splits(splits)}))["tables"]["splits"],
        overall=overall,
        parts=parts,
        small=words.small_classes(splits),
        tripod=saved(methods),
    )
    write("report.html", page.encode(errors="replace"))
