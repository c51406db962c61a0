"""SQLite, DuckDB and Parquet. Nothing here can write to the file, or follow a view out of it."""

import glob
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.entries import Chunk, Unreadable, identify, numbered
from jc_pipeline.scan.pointers import matching_column
from jc_pipeline.scan.readers.base import Reader
from jc_pipeline.scan.readers.documents import parse_json

_FETCHED_AS_IS = {"boolean", "varchar", "double", "blob"}
_NESTED = {"list", "array", "struct", "map", "union"}


class Relation(msgspec.Struct):
    """A table, view or sheet. `table` is the form that --table always accepts."""

    table: str
    schema: str | None
    name: str
    type: str
    columns: list[str]
    primary_key: list[str]


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _relation(schema: str, name: str, kind: str, columns: list[str], key: list[str]) -> Relation:
    return Relation(f"{_quoted(schema)}.{_quoted(name)}", schema, name, kind, columns, key)


@dataclass
class Container(Reader):
    """A file of several tables."""

    tables: list[str] | None = None
    sets_ids = True  # an id includes its table

    def catalog(self, path: Path) -> list[Relation]:
        raise NotImplementedError

    def chosen(self, path: Path, catalog: list[Relation]) -> list[Relation]:
        known = ", ".join(relation.table for relation in catalog) or "none"
        if not self.tables:
            if found := [relation for relation in catalog if relation.type in ("table", "sheet")]:
                return found
            raise InputError.at(path, None, f"it has no table. Name a view or hidden sheet with --table ({known}).")
        picked = {}
        for name in self.tables:
            found = [each for each in catalog if each.table == name] or [
                each for each in catalog if name.lower() in (each.name.lower(), f"{each.schema}.{each.name}".lower())
            ]
            if len(found) != 1:
                raise InputError.at(path, None, f"{len(found)} tables are named {name!r}. Give --table one of: {known}")
            picked[found[0].table] = found[0]
        return list(picked.values())


class _Database(Container):
    def connected(self, path: Path) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def relations(self, connection: Any) -> Iterator[Relation]:
        raise NotImplementedError

    def rows(self, connection: Any, query: str) -> Iterator[dict[str, Any]]:
        raise NotImplementedError

    def catalog(self, path: Path) -> list[Relation]:
        with self.connected(path) as connection:
            return list(self.relations(connection))

    def entries(self, path: Path) -> Iterator[Chunk]:
        with self.connected(path) as connection:
            keyed = [(each, self._key(path, each)) for each in self.chosen(path, list(self.relations(connection)))]
            for relation, key in keyed:
                order = f" ORDER BY {', '.join(map(_quoted, key))}" if key else ""
                for number, row in enumerate(self.rows(connection, f"SELECT * FROM {relation.table}{order}"), 1):
                    place = f"{relation.table}:row:{number}"
                    chunk = numbered(place, row, f"{path}:table:{place}")
                    values = [row[column] for column in key]
                    if values and None not in values:
                        chunk.id = f"{relation.table}:key:{msgspec.json.encode(values, enc_hook=str).decode()}"
                        chunk.positional = False
                    elif self.id_column is not None:
                        identify(chunk, self.id_column)
                    yield chunk

    def _key(self, path: Path, relation: Relation) -> list[str]:
        if self.id_column is None:
            return relation.primary_key
        if (column := matching_column(relation.columns, self.id_column)) is None:
            cause = f"{relation.table} has no column {self.id_column!r}. Correct --id-column, or pick a --table."
            raise InputError.at(path, None, cause)
        return [column]


def _sqlite_text(raw: bytes) -> str | Unreadable:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return Unreadable("a cell is not UTF-8 text. Correct it, or store it as a BLOB.")


class SQLite(_Database):
    @contextmanager
    def connected(self, path: Path) -> Iterator[sqlite3.Connection]:
        try:
            address = f"{path.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
                connection.text_factory = _sqlite_text
                connection.execute("PRAGMA trusted_schema = OFF")
                connection.execute("BEGIN")  # one snapshot for all tables
                yield connection
        except sqlite3.Error as error:
            raise InputError.at(path, None, f"SQLite cannot read it: {error}. Scan a sound copy.") from None

    def relations(self, connection: sqlite3.Connection) -> Iterator[Relation]:
        listed = "SELECT name, type FROM pragma_table_list WHERE schema = 'main' AND type != 'shadow' ORDER BY name"
        for name, kind in connection.execute(listed).fetchall():
            if not name.startswith("sqlite_"):
                about = connection.execute("SELECT pk, name FROM pragma_table_xinfo(?) WHERE hidden != 1", [name])
                columns = about.fetchall()
                key = [column for place, column in sorted(columns) if place]
                kind = "view" if kind == "view" else "table"
                yield _relation("main", name, kind, [column for _place, column in columns], key)

    def rows(self, connection: sqlite3.Connection, query: str) -> Iterator[dict[str, Any]]:
        cursor = connection.execute(query)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, row, strict=True)) for row in cursor)


@contextmanager
def _duckdb(path: Path, *, attached: bool) -> Iterator[Any]:
    import duckdb

    config: dict[str, Any] = {"memory_limit": "256MB", "threads": 1, "autoinstall_known_extensions": False}
    try:
        with duckdb.connect(
            path.resolve() if attached else ":memory:", read_only=attached, config=config
        ) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            if attached:
                connection.execute("SET enable_external_access = false")
            yield connection
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError.at(path, None, f"it cannot be read ({cause}). Scan a sound copy that is not in use.") from None


def _duckdb_rows(relation: Any) -> Iterator[dict[str, Any]]:
    """Types that Python would round or refuse, such as decimals and nanosecond times, are fetched as their text."""
    names, shown, parsed = relation.columns, [], []
    for name, kind in zip(names, relation.types, strict=True):
        column = _quoted(name)
        if kind.id in _NESTED:
            column = f"to_json({column})"
        elif not (kind.id in _FETCHED_AS_IS or kind.id.endswith(("int", "integer"))):
            column = f"CAST({column} AS VARCHAR)"
        shown.append(f"CAST({column} AS DOUBLE)" if kind.id == "float" else column)
        if kind.id in _NESTED:
            parsed.append(name)
    for row in relation.project(", ".join(shown)).iter_rows():
        data = dict(zip(names, row, strict=True))
        yield data | {name: parse_json(data[name]) for name in parsed if data[name] is not None}


class DuckDB(_Database):
    def connected(self, path: Path) -> AbstractContextManager[Any]:
        return _duckdb(path, attached=True)

    def relations(self, connection: Any) -> Iterator[Relation]:
        listed = """
            SELECT table_schema, table_name, if(table_type = 'VIEW', 'view', 'table'),
                list(column_name ORDER BY ordinal_position),
                (SELECT any_value(constraint_column_names) FROM duckdb_constraints() AS c
                 WHERE constraint_type = 'PRIMARY KEY' AND c.schema_name = table_schema AND c.table_name = t.table_name)
            FROM information_schema.tables AS t JOIN information_schema.columns USING (table_schema, table_name)
            GROUP BY table_schema, t.table_name, table_type ORDER BY 1, 2
        """
        for schema, name, kind, columns, key in connection.execute(listed).fetchall():
            yield _relation(schema, name, kind, columns, key or [])

    def rows(self, connection: Any, query: str) -> Iterator[dict[str, Any]]:
        return _duckdb_rows(connection.sql(query))


class Parquet(Reader):
    def entries(self, path: Path) -> Iterator[Chunk]:
        with _duckdb(path, attached=False) as connection:
            relation = connection.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
            for number, row in enumerate(_duckdb_rows(relation), 1):
                yield numbered(number, row, f"{path}:row:{number}")
