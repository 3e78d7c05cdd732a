"""Benchmarks' results as data, and the manual's tables that are written from them.

A page marks a table with `<!-- figures: NAME TABLE -->` and `<!-- end -->`. Running this file
writes every such table again from `results/NAME.json`.
"""

import json
import re
from pathlib import Path

RESULTS = Path(__file__).with_name("results")
PAGES = [RESULTS.parents[1] / "README.md", *sorted(RESULTS.parents[1].glob("docs/*.md"))]
_MARKED = re.compile(r"(<!-- figures: (\S+) (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def read(name):
    """A benchmark's tables by name, or none if it has not been run."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def record(name, table, rows):
    """Keep `rows`, each a mapping from heading to cell, as one table of a benchmark."""
    text = json.dumps(read(name) | {table: rows}, indent=1, ensure_ascii=False)
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    print(markdown(rows))


def markdown(rows):
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [[str(row.get(heading, "")) for heading in headings] for row in rows]
    lines = [headings, ["---"] * len(headings), *cells]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_figures(page):
    """The text of a page, with its marked tables as the results have them."""
    return _MARKED.sub(lambda m: f"{m[1]}\n{markdown(read(m[2])[m[3]])}\n{m[4]}", page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_figures(path.read_text(encoding="utf-8")), encoding="utf-8")
