"""Reading rows from a database, in chunks and in a transaction that cannot write."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fedrec_flwr.config.database_url import (
    NO_PASSWORD,
    PASSWORD_VARIABLE,
    holds_password,
    without_password,
)
from fedrec_flwr.data.limits import check_limit
from fedrec_flwr.data.reading.structured import read_frame
from fedrec_flwr.data.reading.table import EmptyTable, Table, concatenated, trimmed
from fedrec_flwr.data.text import printable
from fedrec_flwr.errors import FedrecError

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine

_SQLITE_MARK = b"SQLite format 3\0"
_CHUNK_ROWS, _CHUNK_BYTES = 50_000, 2**22
_LITERAL_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
}
# A server that has vanished must not hold up a run or a service for hours.
_PATIENCE = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10}
_PATIENCE |= {"keepalives_count": 3}


@dataclass(frozen=True)
class Database:
    """A URL or a SQLite file and, to read rows from it, a table or a query."""

    address: str | Path
    table: str | None = None
    query: str | None = None

    def __post_init__(self) -> None:
        if holds_password(address := str(self.address)):
            raise FedrecError(f"{printable(without_password(address))}: {NO_PASSWORD}.")

    def __str__(self) -> str:
        return f"{self.address}, table {self.table}" if self.table else str(self.address)

    @property
    def name(self) -> str:
        """As a file has one."""
        return self.table or str(self)

    def tables(self) -> list[str]:
        """The names of its tables and views."""
        from sqlalchemy import inspect

        with self._connected() as connection:
            inspector = inspect(connection)
            return sorted([*inspector.get_table_names(), *inspector.get_view_names()])

    def read(self) -> Table:
        """All rows, or an error: never those that came before a break."""
        name, sql = str(self), self.query and _checked(self.query)
        with self._connected() as connection:
            quote = connection.dialect.identifier_preparer.quote_identifier
            sql = sql or f"SELECT * FROM {quote(self.table or '')}"
            read = _copied if connection.dialect.driver == "psycopg2" else _fetched
            table = read(connection, sql, name)
        return replace(table, form="the result of the query" if self.query else "from a database")

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        from sqlalchemy.exc import SQLAlchemyError

        engine = self._engine()
        try:
            with engine.connect() as connection:  # it rolls back at its end
                connection = connection.execution_options(no_parameters=True)
                if statement := _READ_ONLY.get(engine.dialect.name):
                    connection.exec_driver_sql(statement)
                try:
                    yield connection
                except engine.dialect.loaded_dbapi.Error:  # which SQLAlchemy has not seen
                    connection.invalidate()
                    raise
        except (SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
            cause = " ".join(str(getattr(error, "orig", None) or error).split("\nLINE")[0].split())
            if "password" in cause:
                cause += f" The password comes from {PASSWORD_VARIABLE}."
            raise FedrecError(
                printable(f"{self}: the database cannot be read, so no row is used: {cause}")
            ) from None

    def _engine(self) -> Engine:
        from sqlalchemy import URL, NullPool, create_engine, make_url
        from sqlalchemy.exc import ArgumentError

        try:
            if isinstance(self.address, Path):
                file = self.address.absolute().as_uri()
                url = URL.create("sqlite", database=file, query={"mode": "ro", "uri": "true"})
            else:
                url = make_url(self.address).set(password=os.environ.get(PASSWORD_VARIABLE) or None)
            if url.drivername in ("postgres", "postgresql"):
                url = url.set(drivername="postgresql+psycopg2")
            patience = _PATIENCE if "psycopg" in url.drivername else {}
            arguments = {key: value for key, value in patience.items() if key not in url.query}
            return create_engine(url, poolclass=NullPool, connect_args=arguments)
        except (ArgumentError, ValueError):
            cause = "not the URL of a database, such as postgresql://reader@host/shop"
        except ImportError as error:
            package = "'fedrec-flwr[postgres]'" if error.name == "psycopg2" else error.name
            cause = f"its driver is missing. Run: pip install {package}"
        raise FedrecError(printable(f"{self.address}: {cause}."))


def is_sqlite(path: Path) -> bool:
    """Whether a file's content says so. A pipe is not opened, since it can be read only once."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MARK)) == _SQLITE_MARK


def _checked(query: str) -> str:
    """Without a final semicolon. A second statement could end the read-only transaction."""
    bare = _LITERAL_OR_COMMENT.sub(lambda found: " " * len(found[0]), query)
    statement, _, rest = bare.partition(";")
    if rest.strip("; \t\r\n") or not re.match(r"(?i)[\s(]*(select|with)\b", statement):
        raise FedrecError("query: write one SELECT statement. fedrec only reads a database.")
    return query[: len(statement)]


def _fetched(connection: Connection, sql: str, name: str) -> Table:
    """Through any driver."""
    result = connection.execution_options(yield_per=_CHUNK_ROWS).exec_driver_sql(sql)
    header, not_ids = list(result.keys()), dict[int, str]()

    def chunks() -> Iterator[list[pa.ChunkedArray]]:
        for rows in result.partitions(_CHUNK_ROWS):
            cells = (pd.Series(column, dtype=object) for column in zip(*rows, strict=True))
            chunk = read_frame(name, pd.DataFrame(dict(enumerate(map(_typed, cells)))))
            not_ids.update(chunk.not_ids)
            yield chunk.columns

    return replace(_table(name, header, chunks()), not_ids=not_ids)


def _typed(cells: pd.Series) -> pd.Series:
    """Whole numbers with gaps stay objects, which keeps their digits."""
    typed = cells.infer_objects()
    return cells if typed.dtype.kind == "f" and (typed.abs() >= 2**53).any() else typed


def _copied(connection: Connection, sql: str, name: str) -> Table:
    """Through PostgreSQL's COPY, which is several times faster: no cell becomes an object."""
    connection.exec_driver_sql("SET LOCAL DateStyle = ISO; SET LOCAL client_encoding = UTF8")
    header = list(connection.exec_driver_sql(f"SELECT * FROM (\n{sql}\n) AS q LIMIT 0").keys())
    names = [str(column) for column in range(len(header))]
    source, sink = os.pipe()

    def parsed() -> Table:
        with open(source, "rb") as text:
            batches = pyarrow.csv.open_csv(
                text,
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=_CHUNK_BYTES, skip_rows=1, column_names=names
                ),
                pyarrow.csv.ParseOptions(newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            chunks = ([trimmed(pa.chunked_array([c])) for c in b.columns] for b in batches)
            return _table(name, header, chunks)

    cursor: Any = connection.connection.cursor()
    with ThreadPoolExecutor(1) as thread:
        table = thread.submit(parsed)
        try:
            with open(sink, "wb", _CHUNK_BYTES // 16) as text:
                cursor.copy_expert(f"COPY (\n{sql}\n) TO STDOUT (FORMAT csv, HEADER)", text)
        except BrokenPipeError:  # the parser has stopped, and says why
            connection.invalidate()
        try:
            return table.result()
        except pa.ArrowInvalid as error:
            raise FedrecError(f"{printable(name)}: cannot be read ({error}).") from None


def _table(name: str, header: list[str], chunks: Iterable[list[pa.ChunkedArray]]) -> Table:
    check_limit("columns", len(header), name)
    kept, rows, size = [], 0, 0
    for columns in chunks:
        kept.append(columns)
        check_limit("rows", rows := rows + len(columns[0]), name)
        check_limit("bytes", size := size + sum(column.nbytes for column in columns), name)
    if not rows:
        raise EmptyTable(f"{printable(name)}: there are no rows of data.")
    columns = [concatenated(parts) for parts in zip(*kept, strict=True)]
    return Table(name, "", header, columns, np.arange(1, rows + 1, dtype=np.int32), "row")
