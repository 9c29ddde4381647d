"""Named sets of variables and secrets."""

import re
from collections.abc import Callable

from crannog.control.grants.secret_rules import placeholder_of
from crannog.control.grants.secrets import WORKSPACE, Secrets
from crannog.control.names import check_name, stamp
from crannog.control.principal import Principal
from crannog.model.commands import check_environment
from crannog.model.errors import ConflictError, CrannogError, NotFoundError
from crannog.model.secrets import SERVICES, EnvironmentChange, EnvironmentInfo, SecretSpec
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.definitions import EnvironmentRecord, SecretRecord

_SHORTEST_SOUGHT = 6  # A shorter value turns up in others by chance.
_CREDENTIAL_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(_|$)|(^|_)(PASS|PWD|PW|PAT|AUTH|DSN)$", re.I
)
_CREDENTIAL_VALUE = re.compile(r"://[^/@\s]*@|PRIVATE KEY-----|(password|pwd)=", re.I)


class Environments:
    def __init__(self, store: Store, secrets: Secrets, clock: Callable[[], float]) -> None:
        self._catalog = Catalog(store, EnvironmentRecord)
        self._secrets = secrets
        self._clock = clock
        self.get = self._catalog.get

    def find(self, principal: Principal, name: str) -> EnvironmentRecord:
        if record := self._catalog.get(principal.workspace, name):
            return record
        known = ", ".join(record.name for record in self._catalog.of(principal.workspace))
        hint = f"Use {known}." if known else f"`crannog environment set {name}` makes it."
        raise NotFoundError(f"There is no environment {name!r}.", hint)

    def select(self, principal: Principal) -> list[EnvironmentInfo]:
        return [describe_environment(record) for record in self._catalog.of(principal.workspace)]

    def change(self, principal: Principal, name: str, change: EnvironmentChange) -> EnvironmentInfo:
        """It is made if it is new. All is checked before anything is stored."""
        check_name(name)
        earlier = self.find(principal, name) if change.remove else self.get(principal.workspace, name)
        variables, secrets = (earlier.variables, earlier.secrets) if earlier else ({}, ())
        for unwanted in change.remove:
            if unwanted not in variables and not {unwanted, f"{name}.{unwanted}"} & set(secrets):
                raise NotFoundError(f"The environment {name} has no variable or secret {unwanted!r}.")
        given = change.imported | change.variables
        check_environment(variables | given)
        self._secrets.require(principal, change.secrets)
        imported = {key: value for key, value in change.imported.items() if key not in change.variables}
        sealed = self._sort_out(principal, name, imported)
        given |= imported
        outdated = {*change.remove, *(f"{name}.{key}" for key in (*change.remove, *given))}
        kept = (*(each for each in secrets if each not in outdated), *(f"{name}.{key}" for key in sealed))
        record = EnvironmentRecord(
            **stamp(principal, name, self._clock()),
            variables={
                key: value
                for key, value in (variables | given).items()
                if key not in {*sealed, *change.remove}
            },
            secrets=tuple(dict.fromkeys((*kept, *change.secrets))),
        )
        for secret in sealed.values():
            self._secrets.keep(secret)
        self._catalog.put(record)
        self._drop_own_secrets(principal, name, set(secrets) - set(record.secrets))
        return describe_environment(record)

    def delete(self, principal: Principal, name: str, users: list[str]) -> None:
        record = self.find(principal, name)
        if users:
            raise ConflictError(f"The environment {name} is in use by {', '.join(users[:10])}.")
        self._catalog.remove(record)
        self._drop_own_secrets(principal, name, set(record.secrets))

    def _sort_out(self, principal: Principal, name: str, imported: dict[str, str]) -> dict[str, SecretRecord]:
        """The secrets among `imported`. A .env file can build one value from another, so copies are sought.

        In `imported`, a copy of an injected value becomes its placeholder.
        """
        sealed = {
            key: self._seal(principal, f"{name}.{key}", key, value)
            for key, value in imported.items()
            if _looks_secret(key, value)
        }
        values = {
            key: imported[key].strip() for key in sealed if len(imported[key].strip()) >= _SHORTEST_SOUGHT
        }
        injected = {key for key, secret in sealed.items() if not secret.use.readable}
        for key in [key for key in imported if key not in injected]:
            for source in injected & values.keys():
                placeholder = placeholder_of(f"{name}.{source}", sealed[source].use)
                imported[key] = imported[key].replace(values[source], placeholder)
            if key in sealed or any(value in imported[key] for value in values.values()):
                sealed[key] = self._seal(principal, f"{name}.{key}", key, imported[key])
        return sealed

    def _seal(self, principal: Principal, name: str, variable: str, value: str) -> SecretRecord:
        """One that exists keeps its hosts, so that importing again cannot make it readable."""
        service = next((key for key, each in SERVICES.items() if variable in each.env), None)
        spec = SecretSpec(value=value, service=service, env=(variable,), readable=not service)
        if self._secrets.exists(principal, name):
            spec = SecretSpec(value=value)
        try:
            return self._secrets.prepare(principal, WORKSPACE, name, spec)
        except CrannogError as error:
            raise type(error)(f"{variable}: {error.message}") from None

    def _drop_own_secrets(self, principal: Principal, name: str, secrets: set[str]) -> None:
        in_use = {secret for record in self._catalog.of(principal.workspace) for secret in record.secrets}
        for secret in secrets - in_use:
            if secret.rpartition(".")[0] == name:
                self._secrets.delete(principal, WORKSPACE, secret, missing_ok=True)


def describe_environment(record: EnvironmentRecord) -> EnvironmentInfo:
    return EnvironmentInfo(record.name, record.variables, record.secrets)


def _looks_secret(name: str, value: str) -> bool:
    return bool(value.strip() and (_CREDENTIAL_NAME.search(name) or _CREDENTIAL_VALUE.search(value)))
