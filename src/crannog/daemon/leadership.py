"""A server on PostgreSQL: waits until it leads, and sees that its directory and the database are a pair."""

import logging
import os
import time
from pathlib import Path
from typing import NoReturn

from crannog.control.backups.backup_format import STORE
from crannog.control.identity import check_storage, key_file_of, node_of, server_of
from crannog.control.names import new_id
from crannog.gateway import authority
from crannog.model.errors import ConflictError, CrannogError, UnreachableError
from crannog.model.settings import Settings
from crannog.model.whole_file import write_durably
from crannog.store.database import Store
from crannog.store.postgres import Leader, Postgres
from crannog.store.server_record import DATABASE_FILE, NODE_FILE, ServerRecord, read_mark
from crannog.store.vault import Vault

LOST_THE_LEAD = 75  # EX_TEMPFAIL. Started again, it is the standby.

_POLL_SECONDS = 0.2
_RECONNECT_SECONDS = 1
_AUTHORITY = "the gateway's authority"
_FORMER_STORE = "store.before-postgres"

logger = logging.getLogger(__name__)


def lead(url: str, settings: Settings) -> Store:
    """Blocks for as long as another server leads."""
    home = settings.home
    if not (home / NODE_FILE).exists():  # One that comes from SQLite keeps the id that its records name.
        node = node_of(home) if (home / STORE).exists() else new_id("machine")
        write_durably(str(home / NODE_FILE), f"{node}\n".encode())
    database = Postgres(url, node_of(home))
    while True:
        try:
            _stand_by(database, settings)
            break
        except UnreachableError as error:
            logger.error("%s", error)
            database.close()
            database = _reconnect(url, node_of(home))
    store = Store(database)
    if not store.load(ServerRecord):
        _found(database, store, settings)
    server = server_of(store)
    write_durably(str(home / "authority.pem"), _admit(server, database, settings))
    if (home / STORE).exists():
        (home / STORE).rename(home / _FORMER_STORE)
    write_durably(str(home / DATABASE_FILE), server.id.encode())
    database.begin_serving()
    return store


def _give_up(cause: str) -> NoReturn:
    """As in a crash, which every sandbox outlives. An orderly end would act on them."""
    logger.error("This server has lost its hold on the database, and exits: %s", cause.partition("\n")[0])
    os._exit(LOST_THE_LEAD)


def _stand_by(database: Postgres, settings: Settings) -> None:
    is_admitted, has_said = False, False
    last: Leader | None = None
    while True:
        # What would keep it from taking over is refused now, and not in the hour of need.
        if not is_admitted and database.has_table(ServerRecord.table):
            for server in Store(database).load(ServerRecord):
                is_admitted = bool(_admit(server, database, settings))
        if database.try_to_lead(_give_up):
            return
        leader = database.watch_leader()
        if leader and last and leader != last and leader.node == last.node == node_of(settings.home):
            raise ConflictError(
                f"{settings.home} is a copy of the leader's state directory.",
                "Give each server an empty one of its own, with only the key to the secrets in common.",
            )
        if leader and is_admitted and not has_said:
            has_said = True
            logger.warning(
                "Standing by, while %s leads. The port is closed until this one does.", leader.node
            )
        last = leader
        time.sleep(_POLL_SECONDS)


def _reconnect(url: str, node: str) -> Postgres:
    while True:
        time.sleep(_RECONNECT_SECONDS)
        try:
            return Postgres(url, node)
        except UnreachableError as error:
            logger.info("%s", error)


def _found(database: Postgres, store: Store, settings: Settings) -> None:
    """An empty database gets all that the directory's SQLite store has, or nothing."""
    home = settings.home
    has_store = (home / STORE).exists()
    if (home / DATABASE_FILE).exists() and (not has_store or (home / _FORMER_STORE).exists()):
        raise _mismatch(home, f"{database.name} is empty")
    with database.transaction():
        if has_store:
            database.take_rows(home / STORE)
        server = server_of(store)
        check_storage(server, settings)
        own = authority.load_or_create(home / "authority.pem")
        server.authority = Vault(key_file_of(settings)).seal(own.decode(), _AUTHORITY)
        store.save(server)
        if has_store:  # Before the commit, so that the two stores are never both in use.
            write_durably(str(home / DATABASE_FILE), server.id.encode())
            logger.warning("The records of %s are moved to %s", home / STORE, database.name)


def _admit(server: ServerRecord, database: Postgres, settings: Settings) -> bytes:
    """Returns the gateway's authority, which all share, since pods that one started trust it."""
    home, key_file = settings.home, key_file_of(settings)
    paired_with = read_mark(home / DATABASE_FILE)
    if paired_with not in (None, server.id):
        raise _mismatch(home, f"{database.name} is another server's")
    if (home / STORE).exists() and (not paired_with or (home / _FORMER_STORE).exists()):
        raise ConflictError(
            f"Both {home / STORE} and {database.name} hold a server's records.",
            "Give an empty database to move this server there, or an empty --state to join that one.",
        )
    check_storage(server, settings)
    hint = "Copy the first server's secrets.key there, or name it with CRANNOG_KEY_FILE."
    if not key_file.exists():
        raise ConflictError(f"The secrets key of {database.name} is missing: there is no {key_file}.", hint)
    try:
        return Vault(key_file).unseal(server.authority or "", _AUTHORITY).encode()
    except CrannogError:
        raise ConflictError(f"{key_file} is not the secrets key of {database.name}.", hint) from None


def _mismatch(home: Path, problem: str) -> ConflictError:
    return ConflictError(
        f"The records of {home} are in PostgreSQL, but {problem}.", "Check --database, or give a new --state."
    )
