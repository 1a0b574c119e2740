"""The one reader: any supported file or DataFrame becomes a `Table`."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeAlias

import pandas as pd
import pyarrow.compute as pc

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.limits import LIMITS, check_limit
from fedrec_flwr.data.reading import structured
from fedrec_flwr.data.reading.database import Database
from fedrec_flwr.data.reading.database_changes import read_watched
from fedrec_flwr.data.reading.delimited import read_delimited
from fedrec_flwr.data.reading.json_files import read_json
from fedrec_flwr.data.reading.names import columns_named
from fedrec_flwr.data.reading.table import PADDING, EmptyTable, Table
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.sources.movielens import FIXED_FORMATS
from fedrec_flwr.data.text import listed, printable, quoted
from fedrec_flwr.errors import FedrecError

File = Path | zipfile.Path
Source: TypeAlias = File | pd.DataFrame | Database

_BLOCK_BYTES = 2**24
_RECBOLE_NAME = re.compile(r"(.+):(token|float)(_seq)?")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.gz|\.zip)?$", re.IGNORECASE)
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class NotText(FedrecError):
    """Bytes that are not in the encoding that was expected."""


def read_table(
    source: Source, options: ReadOptions, report: Report, role: str = "interactions"
) -> Table:
    """Read the interactions, the users or the items. The content tells the format."""
    if isinstance(source, pd.DataFrame):
        table = structured.read_frame(f"the {role} DataFrame", source)
    elif isinstance(source, Database):
        table = read_watched(source) if isinstance(source.address, str) else source.read()
    else:
        table = _read_file(source, options, report, role)
    return _without_recbole_types(table.tidied(report))


def _read_file(file: File, options: ReadOptions, report: Report, role: str) -> Table:
    name, data, interactions = str(file), read_bytes(file), role == "interactions"
    if data.startswith(b"PAR1"):
        return structured.read_parquet(name, data)
    if data.startswith(b"PK\x03\x04"):
        return structured.read_workbook(name, data, options, report, interactions)
    if data.startswith((b"\xd0\xcf\x11\xe0", b"SQLite format", b"\xfd7zXZ", b"BZh9", b"%PDF")):
        raise FedrecError(f"{printable(name)}: this format is not read. Save it as CSV or xlsx.")
    text = _text_of(file, data, options)
    del data
    if not re.search(f"[^{PADDING}]", text):
        raise EmptyTable(f"{printable(name)}: the file is empty.")
    if _JSON_START.match(text) or _JSON_NAME.search(file.name):
        return read_json(name, text, role)
    known = FIXED_FORMATS.get(file.name)
    if known and text.partition("\n")[0].count(known[0]) != len(known[1]) - 1:
        known = None
    return read_delimited(name, text, options, report, interactions, known)


def read_bytes(file: File) -> bytes:
    """A file's content, unpacked if it is gzip or a zip archive of one file."""
    name = printable(str(file))
    try:
        if isinstance(file, Path):
            check_limit("bytes", file.stat().st_size, name)
            data = file.read_bytes()
        else:
            data = _unzipped(file, name)
        if data.startswith(b"\x1f\x8b"):
            data = _gunzipped(data, name)
        if data.startswith(b"PK\x03\x04") and (members := archived(io.BytesIO(data))):
            if len(members) > 1:
                raise FedrecError(
                    f"{name}: holds several files: {listed(m.name for m in members)}."
                )
            data = _unzipped(members[0], name)
    except (EOFError, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile, RuntimeError) as error:
        raise FedrecError(f"{name}: the archive is cut off or damaged ({error}).") from error
    except OSError as error:
        raise FedrecError(f"{name}: cannot be read ({error.strerror}).") from error
    return data


def _unzipped(member: zipfile.Path, name: str) -> bytes:
    # zipfile unpacks no more than the size that the archive states.
    check_limit("bytes", member.root.getinfo(member.at).file_size, name)  # type: ignore[attr-defined]
    return member.read_bytes()


def _gunzipped(data: bytes, name: str) -> bytes:
    """Gzip does not state its size, so a file on course for the limit is measured first."""
    packed, content, measured = io.BytesIO(data), io.BytesIO(), False
    with gzip.open(packed) as stream:
        while content.write(stream.read(_BLOCK_BYTES)):
            if not measured and content.tell() * len(data) > LIMITS["bytes"] * packed.tell():
                _check_unpacked_size(data, name)
                measured = True
    return content.getvalue()


def _check_unpacked_size(data: bytes, name: str) -> None:
    with gzip.open(io.BytesIO(data)) as stream:
        while stream.read(2**20):
            check_limit("bytes", stream.tell(), name)


def archived(file: Path | IO[bytes]) -> list[zipfile.Path]:
    """The files in a zip archive; none for a workbook, which is a zip archive too."""
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", name)]
    return [] if "[Content_Types].xml" in names else [zipfile.Path(archive, n) for n in names]


def decode(name: str, data: bytes, encoding: str | None) -> str:
    """Bytes as text with `\\n` line ends. A byte-order mark says the encoding itself."""
    marked = next((codec for mark, codec in _MARKS.items() if data.startswith(mark)), None)
    try:
        text = data.decode(marked or encoding or "utf-8")
    except (LookupError, UnicodeError) as error:
        if marked or encoding or not isinstance(error, UnicodeDecodeError):
            cause = f": cannot be read with encoding={quoted(marked or encoding or '')} ({error})."
        else:
            line = data.count(b"\n", 0, error.start) + 1
            cause = (
                f", line {line}: not text in UTF-8. Save the file as UTF-8, or set encoding, such "
                "as encoding=cp1252 for a table from Excel in Western Europe or the Americas."
            )
        raise NotText(printable(name) + cause) from error
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _text_of(file: File, data: bytes, options: ReadOptions) -> str:
    # MovieLens 10M has a movies.dat too, in UTF-8, but no users.dat.
    folder: Any = file.parent
    of_movielens = file.name == "u.item" or (
        file.name == "movies.dat" and (folder / "users.dat").exists()
    )
    try:
        return decode(str(file), data, options.encoding or ("cp1252" if of_movielens else None))
    except NotText:
        if options.encoding or not options.read_as:
            raise
        return decode(str(file), data, "cp1252")  # such a run did not record its encoding


def _without_recbole_types(table: Table) -> Table:
    """`class:token_seq` becomes `class`, with `|` between its values."""
    typed = [found for name in table.header or [] if (found := _RECBOLE_NAME.fullmatch(name))]
    if len(typed) < len(table.columns):
        return table
    header = [found[1] for found in typed]
    titles = columns_named("title", header)
    columns = [
        pc.replace_substring(column, " ", "|") if typed[at][3] and at not in titles else column
        for at, column in enumerate(table.columns)
    ]
    return replace(table, header=header, columns=columns, form="a RecBole atomic file")
