"""Brings a database of either kind up to date, and copies one into another."""

from pathlib import Path

import sqlalchemy as sa

from crannog.model.errors import UnsupportedError
from crannog.store.schema import REVISION, metadata

_ROWS_AT_ONCE = 200


def revision_of(connection: sa.Connection, name: str) -> str | None:
    """One that is newer than this Crannog is refused."""
    found = None
    if sa.inspect(connection).has_table("alembic_version"):
        found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if found and found > REVISION:
        raise UnsupportedError(f"A newer Crannog wrote {name}.", "Upgrade this one.")
    return found


def migrate(connection: sa.Connection, name: str) -> None:
    if revision_of(connection, name) == REVISION:
        return
    # Imported here, since it takes longer than all the rest of a start.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    connection.exec_driver_sql("BEGIN")
    command.upgrade(config, REVISION)
    connection.exec_driver_sql("COMMIT")


def copy_rows(source: sa.Connection, target: sa.Connection) -> None:
    for table in metadata.tables.values():
        for rows in source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE)).partitions():
            target.execute(table.insert(), [row._asdict() for row in rows])
