"""Brings a database of either kind up to date, and copies one into another."""

from pathlib import Path

import sqlalchemy as sa

from crannog.model.errors import UnsupportedError
from crannog.store.schema import REVISION, metadata

_ROWS_AT_ONCE = 200
_version = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


def revision_of(connection: sa.Connection, name: str) -> str | None:
    """One that is newer than this Crannog is refused."""
    found = None
    if sa.inspect(connection).has_table(_version.name):
        found = connection.scalar(_version.select())
    if found and found > REVISION:
        raise UnsupportedError(f"A newer Crannog wrote {name}.", "Upgrade this one.")
    return found


def migrate(connection: sa.Connection, name: str) -> None:
    found = revision_of(connection, name)
    if found != REVISION:
        connection.exec_driver_sql("BEGIN")
        (run_migrations if found else _create)(connection, REVISION)
        connection.exec_driver_sql("COMMIT")


def _create(connection: sa.Connection, revision: str) -> None:
    metadata.create_all(connection)
    _version.create(connection)
    connection.execute(_version.insert(), {"version_num": revision})


def run_migrations(connection: sa.Connection, revision: str) -> None:
    # Imported here, since it takes longer than all the rest of a start.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, revision)


def copy_rows(source: sa.Connection, target: sa.Connection) -> None:
    for table in metadata.tables.values():
        for rows in source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE)).partitions():
            target.execute(table.insert(), [row._asdict() for row in rows])
