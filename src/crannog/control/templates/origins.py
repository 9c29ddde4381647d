"""What a build starts from: an image, perhaps behind a login, or another template."""

from typing import NamedTuple

import msgspec

from crannog.control.images.images import Images
from crannog.control.nodes.base import Node
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profile, Profiles
from crannog.control.templates.log import BuildLog
from crannog.control.templates.names import profile_name, split_name
from crannog.control.templates.translation import Template
from crannog.model import codec
from crannog.model.errors import CrannogError, InvalidRequestError, UnsupportedError
from crannog.model.images import Login
from crannog.model.network import NetworkPolicy
from crannog.model.profiles import PoolConfig, ProfileSpec
from crannog.model.providers import ON_A_MACHINE
from crannog.model.references import parse_reference
from crannog.model.rootfs import RootFileSystem

_BASE_IMAGE = "e2bdev/base"
_BASE_PROFILE = "base"


class Origin(NamedTuple):
    parent: Profile | None
    inherited: ProfileSpec
    node: Node
    image: RootFileSystem


class Origins:
    def __init__(self, profiles: Profiles, images: Images) -> None:
        self._profiles = profiles
        self._images = images

    def check(self, principal: Principal, template: Template) -> None:
        if bool(template.from_image) == bool(template.from_template):
            raise InvalidRequestError("A template starts from either an image or another template.")
        if _login_of(template):
            principal.require("image.manage")

    async def resolve(
        self, principal: Principal, template: Template, earlier: Profile | None, log: BuildLog
    ) -> Origin:
        if not (reference := template.from_image):
            log.say(f"[base] FROM TEMPLATE {template.from_template}")
            return await self._template(principal, template.from_template or "", earlier)
        log.say(f"[base] FROM {reference}")
        self._images.check(principal, reference)
        node, login = self._profiles.node_for(principal.workspace, earlier), _login_of(template)
        try:
            if login and node.kind in ON_A_MACHINE:
                image = await self._pull_with(principal, reference, login)
            else:
                if login:
                    log.say(f"The provider {node.name} pulls by itself, without this login.", "warn")
                image = await node.resolve(principal, reference, refresh=template.force or bool(login))
        except CrannogError as error:
            if reference != _BASE_IMAGE:
                raise
            log.say(f"{error.message} The profile {_BASE_PROFILE} takes its place.", "warn")
            return await self._template(principal, _BASE_PROFILE, earlier)
        return Origin(None, ProfileSpec(image=reference), node, image)

    async def _template(self, principal: Principal, reference: str, earlier: Profile | None) -> Origin:
        parent = self._profiles.find(principal, profile_name(*split_name(reference)))
        spec = msgspec.structs.replace(parent.spec, description=None, pool=PoolConfig())
        if not earlier and spec.network != NetworkPolicy():
            principal.require("policy.manage")  # Now, and not once the build is done.
        node = self._profiles.node_for(principal.workspace, earlier or parent)
        return Origin(parent, spec, node, await node.resolve(principal, spec.image))

    async def _pull_with(self, principal: Principal, reference: str, login: Login) -> RootFileSystem:
        """A first one is kept for later pulls. None displaces another, since a pull may pass without it."""
        image = await self._images.resolve(principal, reference, refresh=True, login=login)
        if not self._images.logins.find(principal, login.registry):
            self._images.logins.put(principal, login)
        return image


def _login_of(template: Template) -> Login | None:
    if not (given := template.from_image_registry) or not template.from_image:
        return None
    if given.type not in ("registry", "gcp"):
        raise UnsupportedError(
            f"Crannog does not sign in to a registry of the type {given.type}.",
            "For ECR, give from_image the username AWS and what `aws ecr get-login-password` prints.",
        )
    name, password = (
        ("_json_key", given.service_account_json) if given.type == "gcp" else (given.username, given.password)
    )
    registry = parse_reference(template.from_image).registry
    return codec.convert({"registry": registry, "username": name, "password": password}, Login)
