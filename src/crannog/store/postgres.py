"""The store in PostgreSQL. One connection holds the leader's lock and makes every write.

It is never opened again, so a server that has lost the lock can write nothing.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from crannog.model.errors import CrannogError, InvalidRequestError, UnreachableError, UnsupportedError
from crannog.store.lease import LEASE_SECONDS, OUST_SECONDS, Lease
from crannog.store.migrate import copy_rows, migrate, revision_of
from crannog.store.sqlite import SqliteFile

_LOCK = 0x43524E47  # With the schema's id, so that servers in other schemas are apart.
_SCHEMA = "(SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
_LEADER = f"""
SELECT pid, application_name, extract(epoch FROM clock_timestamp() - state_change)::float8, state_change,
    state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'
FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND classid = {_LOCK} AND objid = {_SCHEMA}
    AND datname = current_database()"""
# Unlike the others, this commit waits as the database is set to, and so for all those before it.
_FLUSH = sa.text(
    "UPDATE alembic_version SET version_num = version_num "
    "WHERE set_config('synchronous_commit', :level, true) IS NOT NULL"
)
_DEFAULTS = {"connect_timeout": LEASE_SECONDS, "tcp_user_timeout": LEASE_SECONDS * 1000}


class Leader(NamedTuple):
    node: str
    last_heard: object


class Postgres:
    def __init__(self, url: str, node: str) -> None:
        self._options: dict[str, Any] = _DEFAULTS | _parse(url)
        self._options |= {"application_name": f"crannog {node}", "client_encoding": "UTF8"}
        self._lease: Lease | None = None
        self._unsynced = False
        self.name = "the database"
        self._raw = self._connect()
        self.name = f"the database {self._raw.info.dbname} on {self._raw.info.host}"
        with self._reporting():
            self._commit_level, encoding, schema = self._one(
                f"SELECT current_setting('synchronous_commit'), current_setting('server_encoding'), {_SCHEMA}"
            )
            if encoding != "UTF8" or not schema:
                problem = f"is encoded as {encoding}" if schema else "has no schema for this role"
                raise UnsupportedError(f"Cannot use {self.name}: it {problem}.", "Make one in UTF8.")
            self.connection = _wrapped(self._raw, "AUTOCOMMIT")

    def has_table(self, table: str) -> bool:
        with self._reporting():
            return bool(revision_of(self.connection, self.name)) and sa.inspect(self.connection).has_table(
                table
            )

    def try_to_lead(self, give_up: Callable[[str], NoReturn]) -> bool:
        """`give_up` must end the process. It is called, from any thread, once the lead may be another's."""
        with self._reporting():
            leads, backend = self._one(
                f"SELECT pg_try_advisory_lock({_LOCK}, {_SCHEMA}::int), pg_backend_pid()"
            )
            if not leads:
                return False

            def beat() -> None:
                if self._one("SELECT pg_backend_pid()") != (backend,):
                    raise ConnectionError("a pooler has given its connection to another")

            self._give_up = give_up
            self._lease = Lease(beat, give_up)
            migrate(self.connection, self.name)
        return True

    def watch_leader(self) -> Leader | None:
        """Ends the connection of one that has gone silent, which frees the lock."""
        with self._reporting():
            if not (row := self._raw.execute(_LEADER).fetchone()):
                return None
            pid, application, silence, last_heard, is_at_work = row
            if silence is None:
                raise UnsupportedError(
                    f"This server cannot see whether the leader on {self.name} is alive.",
                    "Give both the same role, and leave track_activities on.",
                )
            if silence > OUST_SECONDS and not is_at_work:
                self._raw.execute("SELECT pg_terminate_backend(%s)", [pid])
            return Leader(application.removeprefix("crannog "), last_heard)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """For the start alone. If the block fails, the connection is of no more use."""
        with self._reporting():
            self.connection.exec_driver_sql("BEGIN")
            yield
            self.connection.exec_driver_sql("COMMIT")

    def take_rows(self, path: Path) -> None:
        with contextlib.closing(SqliteFile(path)) as source:
            copy_rows(source.connection, self.connection)
        self.connection.exec_driver_sql(
            "SELECT setval(pg_get_serial_sequence('audit', 'id'), max(id)) FROM audit"
        )

    def begin_serving(self) -> None:
        assert self._lease
        with self._reporting():
            # A slow statement fails by itself, before it costs the lead.
            self._raw.execute(f"SET statement_timeout = '{LEASE_SECONDS - 2}s'; SET synchronous_commit = off")
            self._lease.enforce()

    def read(self, statement: sa.Executable, values: dict[str, object] | None) -> list[sa.RowMapping]:
        with self._reporting():
            return list(self.connection.execute(statement, values).mappings().all())

    def write(self, statement: sa.Executable, values: dict[str, object]) -> sa.CursorResult[Any]:
        self._unsynced = True
        with self._reporting():
            return self.connection.execute(statement, values)

    def sync(self) -> None:
        if self._unsynced:
            self.write(_FLUSH, {"level": self._commit_level})
            self._unsynced = False

    async def sync_aside(self) -> None:
        self.sync()

    def confirm(self) -> None:
        if self._lease:
            self._lease.confirm()

    async def copy_to(self, path: Path) -> None:
        """Through a connection of its own, which sees one instant."""

        def copy() -> None:
            (raw := self._connect()).autocommit = False
            with _wrapped(raw, "REPEATABLE READ") as source, contextlib.closing(SqliteFile(path)) as target:
                target.connection.exec_driver_sql("BEGIN")
                copy_rows(source, target.connection)
                target.connection.exec_driver_sql("COMMIT")

        try:
            await asyncio.to_thread(copy)
        except (sa.exc.DBAPIError, psycopg.Error) as error:
            raise CrannogError(f"Cannot copy {self.name}: {self._cause(error)}.") from None

    def close(self) -> None:
        if self._lease:
            with contextlib.suppress(CrannogError):
                self.sync()
            self._lease.end()
        self.connection.invalidate()

    def _one(self, query: str) -> tuple[Any, ...]:
        return self._raw.execute(query).fetchall()[0]

    def _connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        try:
            return psycopg.connect(autocommit=True, **self._options)
        except psycopg.Error as error:
            raise UnreachableError(f"Cannot connect to {self.name}: {self._cause(error)}.") from None

    def _cause(self, error: Exception) -> str:
        """The first line only, since the next may quote a row."""
        return str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        self.confirm()
        try:
            yield
        except (sa.exc.SQLAlchemyError, psycopg.Error) as error:
            if self._lease and self._raw.closed:
                self._give_up(self._cause(error))
            kind = UnreachableError if self._raw.closed else CrannogError
            raise kind(f"The store in {self.name} failed: {self._cause(error)}.") from None


def _wrapped(raw: psycopg.Connection[Any], isolation: str) -> sa.Connection:
    """Its pool has only that one connection to give, open or not."""
    return sa.create_engine(
        "postgresql+psycopg://",
        creator=lambda: raw,
        poolclass=sa.NullPool,
        isolation_level=isolation,
        use_native_hstore=False,
    ).connect()


def _parse(url: str) -> dict[str, Any]:
    """libpq's complaints quote the URL, and with a stray @ or / it takes part of a password for a host."""
    with contextlib.suppress(psycopg.Error, ValueError):
        options: dict[str, Any] = conninfo_to_dict(url.strip().replace("+psycopg://", "://", 1))
        if not any("@" in options.get(name, "") for name in ("host", "port", "dbname")):
            return options
    raise InvalidRequestError(
        "The database's URL cannot be read.",
        "Write postgresql://USER:PASSWORD@HOST/NAME, with any @, / or % in the password percent-encoded.",
    )
