import contextlib
import sqlite3

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from crannog import CrannogError, UnsupportedError
from crannog.control.names import stamp
from crannog.control.principal import Principal
from crannog.model.sandbox import SandboxSpec
from crannog.model.sizes import limits_of
from crannog.store.agents import SessionRecord
from crannog.store.database import Store
from crannog.store.definitions import EnvironmentRecord
from crannog.store.migrate import run_migrations
from crannog.store.records import SandboxRecord
from crannog.store.schema import REVISION, metadata


def assert_the_migrations_lead_to_the_schema(url):
    """A new store is made from the schema itself, so nothing else holds the two together."""
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        run_migrations(connection, REVISION)
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_the_migrations_lead_to_the_schema(tmp_path):
    assert_the_migrations_lead_to_the_schema(f"sqlite:///{tmp_path}/db")


def test_a_new_store_is_at_the_last_revision_for_alembic_too(tmp_path):
    Store(tmp_path / "db").close()
    with sa.create_engine(f"sqlite:///{tmp_path}/db", poolclass=sa.NullPool).connect() as connection:
        assert MigrationContext.configure(connection).get_current_revision() == REVISION


def test_a_store_of_the_first_revision_keeps_its_rows(tmp_path, monkeypatch):
    with sa.create_engine(f"sqlite:///{tmp_path}/db", poolclass=sa.NullPool).begin() as connection:
        run_migrations(connection, "0001")
    with monkeypatch.context() as first:
        first.setattr("crannog.store.migrate.REVISION", "0001")
        store = Store(tmp_path / "db")
        store.add(
            record := EnvironmentRecord(
                **stamp(Principal("w", "o"), "n", 1), variables={"A": "b"}, secrets=()
            )
        )
        store.close()
    with contextlib.closing(Store(tmp_path / "db")) as store:
        assert (store.load(EnvironmentRecord), store.load(SessionRecord)) == ([record], [])


def test_a_record_comes_back_whole(tmp_path):
    record = SandboxRecord(
        id="sb-1",
        workspace="w",
        owner="o",
        node="n",
        name="a",
        request_id=None,
        spec=SandboxSpec(env={"A": "\udcff é"}, used_by={"k": "v"}),
        limits=limits_of("micro"),
        created_at=1.5,
        changed_at=2.5,
    )
    with contextlib.closing(Store(tmp_path / "db")) as store:
        store.add(record)
        record.status = "running"
        store.save(record)
    with contextlib.closing(Store(tmp_path / "db")) as store:
        assert store.load(SandboxRecord) == [record]


def test_a_newer_store_is_refused_untouched(tmp_path):
    Store(tmp_path / "db").close()
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UnsupportedError, match="newer"):
        Store(tmp_path / "db")


def test_a_damaged_store_is_named(tmp_path):
    (tmp_path / "db").write_text("not a database" * 100)
    with pytest.raises(CrannogError, match="not a database"):
        Store(tmp_path / "db")
