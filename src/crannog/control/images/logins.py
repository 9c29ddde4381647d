"""A workspace's credentials for registries. They go in, and come out only to be used."""

from collections.abc import Callable

from crannog.control.names import NODE, new_id
from crannog.control.principal import Principal
from crannog.model import codec
from crannog.model.errors import InvalidRequestError, NotFoundError
from crannog.model.images import Login
from crannog.model.references import parse_registry
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.image_records import LoginRecord
from crannog.store.vault import Vault


class Logins:
    def __init__(self, store: Store, vault: Vault, clock: Callable[[], float]) -> None:
        self._records = Catalog(store, LoginRecord)
        self._vault = vault
        self._clock = clock

    def put(self, principal: Principal, login: Login) -> None:
        registry = parse_registry(login.registry)
        if not (login.password or login.identity_token):
            raise InvalidRequestError("A login needs a password or an identity token.")
        self._records.put(
            LoginRecord(
                id=new_id("login"),
                workspace=principal.workspace,
                owner=principal.member,
                node=NODE,
                name=registry,
                created_at=self._clock(),
                sealed=self._vault.seal(codec.encode(login).decode(), _context(principal, registry)),
            )
        )

    def find(self, principal: Principal, registry: str) -> Login | None:
        if record := self._records.get(principal.workspace, registry):
            return codec.decode(self._vault.unseal(record.sealed, _context(principal, registry)), Login)
        return None

    def delete(self, principal: Principal, registry: str) -> None:
        if not (record := self._records.get(principal.workspace, parse_registry(registry))):
            raise NotFoundError(f"No credentials are stored for {registry}.")
        self._records.remove(record)

    def forget_all(self) -> None:
        for record in self._records:
            self._records.remove(record)


def _context(principal: Principal, registry: str) -> str:
    return f"the login of {principal.workspace} for {registry}"
