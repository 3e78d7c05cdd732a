"""Delimited text. The first lines give the separator and the header; Polars reads the rest."""

import csv
import io
import re
from collections import Counter
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path

import polars as pl

from longgame.core.errors import InputError
from longgame.io.formats.text_file import MAX_LINE_CHARACTERS, TextFile
from longgame.io.header import Header, find_header
from longgame.io.table import HEAD_ROWS, Table, without_empty_rows

# Where two fit equally, the earlier wins: a comma may be a decimal one, and a bar may part genres.
_SEPARATORS = ("\t", "::", ";", ",", "|", "\x01")
_SPACES = " "


def open_delimited(file: TextFile) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    lines = list(islice(io.StringIO(file.head, newline=None), HEAD_ROWS))
    separator = _find_separator(lines)
    rows, line_counts = _split(lines, separator)
    header = find_header(rows)
    if not header.names:
        return Table(file.name, pl.LazyFrame())
    skipped = line_counts[header.first_data_row]
    reread = partial(_reread, file, separator, header, skipped)
    padded = _is_padded(file.head, separator)
    body = reread() if padded else _scan(file.for_polars(), separator, header, skipped)
    return Table(file.name, body, header.is_written, reread, file.rough_lines())


def _is_padded(head: str, separator: str) -> bool:
    """Polars takes two spaces for an empty field, and a quote after a space for text."""
    if separator == _SPACES:
        return bool(re.search("(?m)^ |  ", head))
    if separator == "::" or f"{separator} " not in head or ' "' not in head:
        return False
    rows = csv.reader(io.StringIO(head, newline=None), delimiter=separator)
    return any(re.match(' +"', cell) for row in islice(rows, HEAD_ROWS) for cell in row)


def _find_separator(lines: list[str]) -> str:
    """The separator that gives the most rows one width."""
    lines = list(dropwhile(lambda line: line.startswith(("# ", "% ")), lines)) or lines

    def regularity(separator: str) -> float:
        if not any(separator in line for line in lines):
            return 0
        widths = Counter(len(row) for row in _split(lines, separator)[0] if "".join(row).strip())
        return max((n for width, n in widths.items() if width > 1), default=0) / (
            widths.total() or 1
        )

    scores = {separator: regularity(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] < 0.5 and regularity(_SPACES) > max(0.5, scores[best]):
        return _SPACES
    return best if scores[best] > 0.1 else ","


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and how many lines come before each."""
    if separator == "::":
        return [line.split("::") for line in lines], list(range(len(lines) + 1))
    if separator == _SPACES:
        lines = [f"{line.strip()}\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line_counts = [], [0]
    for row in reader:
        rows.append(row)
        line_counts.append(reader.line_num)
    return rows, line_counts


def _scan(source: Path | bytes, separator: str, header: Header, skipped: int) -> pl.LazyFrame:
    if separator == "::":
        line = pl.col("line").str.strip_chars_start("\ufeff")
        cells = line.str.splitn("::", len(header.names)).struct.rename_fields(header.names)
        lines = pl.scan_lines(source, glob=False).slice(skipped)
        rows = lines.select(cells.struct.unnest()).select(pl.all().replace("", None))
    else:
        rows = pl.scan_csv(
            source,
            has_header=False,
            separator=separator,
            skip_lines=skipped,
            schema=dict.fromkeys(header.names, pl.String),
            raise_if_empty=False,
            glob=False,
        )
    # This looks at every column, without which Polars would overlook a row that has too many.
    return without_empty_rows(rows)


def _reread(
    file: TextFile, separator: str, header: Header, skipped: int, has_quotes: bool = True
) -> pl.LazyFrame:
    """Rewrite, as standard CSV, a file with stray quotes, padding or rows of uneven length."""
    if separator == "::":
        return _scan(file.as_utf8(), separator, header, skipped)
    clean = io.BytesIO()
    with file.open() as text, io.TextIOWrapper(clean, "utf-8", newline="") as out:
        lines = (line.strip(" \n") + "\n" for line in islice(text, skipped, None))
        quotes = '"' if has_quotes else None
        reader = csv.reader(
            lines, delimiter=separator, quotechar=quotes, skipinitialspace=True, strict=True
        )
        writer, width, line = csv.writer(out), len(header.names), skipped + 1
        try:
            for row in reader:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"Line {line:,} of {file.name} has {len(row)} fields, and the table has "
                        f"{width} columns. Put quotes around any field that holds a {separator!r}."
                    )
                writer.writerow(row[:width] + [""] * (width - len(row)))
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            # Databases write tab-separated text with no quoting, so a quote there may be just text.
            if has_quotes and separator == "\t" and not file.head.startswith('"'):
                return _reread(file, separator, header, skipped, has_quotes=False)
            raise InputError(
                f"Line {line:,} of {file.name} has a quote that is not closed at the end of its "
                "field. Close it, and double any quotes inside the field."
            ) from error
        out.flush()
        return _scan(clean.getvalue(), ",", header, 0)
