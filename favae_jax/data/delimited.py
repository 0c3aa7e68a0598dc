"""CSV and TSV text, as programs and spreadsheets save it, split into columns."""

import collections
import contextlib
import csv
import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from favae_jax.errors import UsageError

MISSING = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_COMMA_NUMBER = r"^[+-]?\d*,\d+([eE][+-]?\d+)?$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_THOUSANDS_POINT = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
#: How spreadsheets dress numbers: grouped thousands, and other signs for minus.
_DRESSED = re.compile(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?|\u2212[\d.,]+|\([\d.,]+\)|[\d.,]+-")
_ROW_NUMBER_NAMES = ("", "id", "index", "unnamed: 0")
_SAMPLE_BYTES, _SAMPLE_ROWS = 2**20, 1000


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Columns of text.

    Attributes:
        names: The header, if there is one. Only its first name can be blank.
        cells: An Arrow array of strings for each column, without the header.
        lines: The line of the file that each row is on.
    """

    names: tuple[str, ...] | None
    cells: list[Any]
    lines: np.ndarray

    def without(self, column: int) -> Self:
        """The other columns."""
        names = self.names and self.names[:column] + self.names[column + 1 :]
        return type(self)(names, self.cells[:column] + self.cells[column + 1 :], self.lines)

    def without_row_numbers(self) -> Self:
        """The columns other than the index that pandas or R wrote, which is neither data nor a factor."""
        if not self.names or len(self.names) < 2 or self.names[0].lower() not in _ROW_NUMBER_NAMES:
            return self
        if len(self.cells[0].unique()) == len(self.lines):
            return self.without(0)
        if not self.names[0]:
            raise UsageError("the header does not name the first column")
        return self

    def values(self, gaps: bool = False) -> list[np.ndarray]:
        """Each column as int64, float64 or str objects. With `gaps`, a missing number is NaN instead of a fault."""
        titles = [repr(name) for name in self.names] if self.names else range(1, len(self.cells) + 1)
        return [
            _parse(cells, self.lines, f"column {title}", gaps)
            for cells, title in zip(self.cells, titles, strict=True)
        ]

    def columns(self, gaps: bool = False) -> dict[str, np.ndarray]:
        """`values` by name; without a header, the names are 1, 2, ..."""
        names = self.names or [str(k + 1) for k in range(len(self.cells))]
        name, count = collections.Counter(name.casefold() for name in names).most_common(1)[0]
        if count > 1:
            raise UsageError(f"{count} columns are named {name!r}")
        return dict(zip(names, self.values(gaps), strict=True))


def split_text(content: bytes, header: bool | None = None, rows: int | None = None) -> Sheet:
    """Find the separator, the decimal mark and the header; leave out blank rows and columns.

    Args:
        content: UTF-8.
        header: Whether the first row names the columns. By default that is judged from the cells.
        rows: The number of rows expected, which settles a header that could be either.
    """
    cells, lines = _cells(content)
    cells = _with_decimal_points(cells)
    if header is None:
        sample = [column[:_SAMPLE_ROWS].to_pylist() for column in cells]
        header = _has_header(sample, None if rows is None else len(lines) == rows + 1)
    if not header:
        return Sheet(None, cells, lines)
    names = tuple(column[0].as_py() for column in cells)
    if not all(names[1:]):
        raise UsageError(f"line {lines[0]} does not name every column; if it is a title, remove it")
    return Sheet(names, [column[1:] for column in cells], lines[1:])


def _cells(content: bytes) -> tuple[list[Any], np.ndarray]:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    try:
        content.isascii() or content.decode()
    except UnicodeDecodeError:
        raise UsageError("the text is not UTF-8; save it as CSV UTF-8") from None
    # `np.savetxt` puts a comment mark before its header.
    content = content.removeprefix(b"\xef\xbb\xbf").removeprefix(b"# ")
    head = content[:_SAMPLE_BYTES].splitlines()[:_SAMPLE_ROWS]
    sample = [line.decode(errors="ignore") for line in head if line.strip()]
    if len(sample) < 2:
        raise UsageError("holds fewer than two rows")
    separator = _separator(sample[len(sample) // 2])
    if separator == " ":
        content = re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", content)
        sample = [line.strip() for line in sample]
    elif b' "' in content:
        content = re.sub(f'(?m)(^|{separator}) +"'.encode(), rb'\1"', content)
    widths = [_width(line, separator) for line in sample]
    filled = [width for width, line in zip(widths, sample, strict=True) if line.strip(separator + " ")]
    names = [str(k) for k in range(np.bincount(filled or widths).argmax())]
    odd = []

    def on_odd_row(row: Any) -> str:
        odd.append(row)
        return "error" if row.text.strip(separator + ' \t"') else "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=4 * _SAMPLE_BYTES, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not odd:
            raise
        raise UsageError(
            f"line {odd[-1].number} has {odd[-1].actual_columns} cells where most have {len(names)}; "
            "remove any title or notes, and use semicolons between numbers with decimal commas"
        ) from None
    lines = np.delete(np.arange(1, len(table) + len(odd) + 1), [row.number - 1 for row in odd])
    cells, kept = [], np.zeros(len(lines), bool)
    while table.num_columns:  # one at a time, so that the text is not held twice
        column, table = pc.utf8_trim_whitespace(table[0]), table.remove_column(0)
        if (is_filled := pc.binary_length(column).to_numpy() > 0).any():
            cells.append(column)
            kept |= is_filled
    if kept.sum() < 2:
        raise UsageError("holds fewer than two rows")
    return cells if kept.all() else [column.filter(kept) for column in cells], lines[kept]


def _width(line: str, separator: str) -> int:
    if '"' not in line and separator != " ":
        return line.count(separator) + 1
    return len(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))


def _separator(line: str) -> str:
    """Judged from a row away from titles. A comma yields to the others: it may be decimal."""
    line = re.sub(r'"[^"]*"', "", line)
    for separator in "\t;|,":
        if separator in line:
            return separator
    # `np.savetxt` writes spaces by default.
    return " " if len(line.split()) > 1 and all(map(_is_number, line.split())) else "\t"


def _with_decimal_points(columns: list[Any]) -> list[Any]:
    import pyarrow.compute as pc

    changed, doubtful, certain = list(columns), None, False
    for k, column in enumerate(columns):
        if not any(b"," in chunk.buffers()[2].to_pybytes() for chunk in column.chunks if len(chunk)):
            continue
        has_comma = pc.match_substring_regex(column, _COMMA_NUMBER)
        if len(found := column.filter(has_comma)):
            certain = certain or not pc.all(pc.match_substring_regex(found, _THOUSANDS)).as_py()
            doubtful = doubtful or found[0].as_py()
            changed[k] = pc.if_else(has_comma, pc.replace_substring(column, ",", "."), column)
    if doubtful and not certain:
        raise UsageError(f"the comma in {doubtful!r} could mark decimals or thousands; write plain numbers")
    for column in columns if certain else ():
        if len(found := column.filter(pc.match_substring_regex(column, _THOUSANDS_POINT))):
            raise UsageError(
                f"beside decimal commas, the point in '{found[0]}' could mark thousands; remove it"
            )
    return changed


def _has_header(columns: Sequence[Sequence[str]], has_extra_row: bool | None) -> bool:
    first = [column[0] for column in columns]
    numeric = [column for column in columns if _is_number(column[len(column) // 2])]
    if numeric and not any(_is_number(column[0]) for column in numeric):
        return True
    # pandas names the columns 0, 1, 2, ... by default, after a blank for its index.
    named = first[1:] if not first[0] else first
    is_counting = named == [str(k) for k in range(len(named))]
    if numeric and not is_counting:
        return False
    if has_extra_row is not None:
        return has_extra_row
    if is_counting:
        return not first[0] or not all(cell.lstrip("-").isdigit() for column in columns for cell in column)
    return not any(column[0] in column[1:] for column in columns)


def distinct_texts(cells: Any) -> tuple[list[str], np.ndarray]:
    """The distinct strings of an Arrow column without nulls, and each cell's index among them."""
    coded = cells.cast("large_string").combine_chunks().dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def _parse(cells: Any, lines: np.ndarray, name: str, gaps: bool) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    def line(cell: str) -> int:
        return lines[pc.index(cells, cell).as_py()]

    def cast(text: Any) -> np.ndarray | None:
        for kind in (pa.int64(), pa.float64()):
            with contextlib.suppress(pa.ArrowInvalid):
                text[:8].cast(kind)  # a cast that fails is slow, so most are caught on a few cells
                return text.cast(kind).to_numpy()
        return None

    numbers = cast(cells)
    if numbers is None and gaps:
        numbers = cast(pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)), "nan", cells))
    if numbers is not None:
        return numbers
    texts, codes = distinct_texts(cells)
    counts = collections.Counter(dict(zip(texts, np.bincount(codes).tolist(), strict=True)))
    words = [
        text for text in texts if not _is_number(text) and text and not (gaps and text.lower() in MISSING)
    ]
    if words and all(map(_DRESSED.fullmatch, words)):
        raise UsageError(f"line {line(words[0])} has {words[0]!r} in {name}; write plain numbers")
    if words and 2 * sum(count for text, count in counts.items() if _is_number(text)) > len(cells):
        raise UsageError(f"line {line(words[0])} has {words[0]!r} in {name}, which otherwise holds numbers")
    if "" in counts and (words or not gaps):
        raise UsageError(f"line {line('')} has no value in {name}")
    if not words:  # numbers in a form that only Python reads
        return np.array([float(text) if _is_number(text) else np.nan for text in texts])[codes]
    # A label typed once as "Heart." among many of "heart" would silently become a class of its own.
    usual: dict[str, str] = {}
    for text, count in counts.most_common():
        other = usual.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)
        if count == 1 and counts[other] > 1:
            raise UsageError(f"line {line(text)} has {text!r} in {name}, elsewhere spelled {other!r}")
    return np.array(texts, object)[codes]


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return "_" not in cell  # Python reads the label 1_2 as 12
