"""Routes for profiles and their pools."""

import msgspec

from crannog.api.calls.route import READ, USE, Call, Query, Routes
from crannog.control.profiles.profiles import BUILT_IN
from crannog.model.profiles import Lease, PoolConfig, PoolInfo, ProfileInfo, ProfileSpec, UploadInfo

routes = Routes()

PROFILES = "profile.manage"

PROFILE = "/v1/profiles/{name}"
POOL = "/v1/pools/{name}"


class SaveQuery(Query):
    """With `version`, only if that is still the profile's; -1 asks that there be none of that name."""

    version: int | None = None


def _built_in_first(profile: ProfileInfo) -> str:
    return f"{[*BUILT_IN, profile.name].index(profile.name)} {profile.name}"


@routes.add("GET", "/v1/profiles", (*USE, PROFILES), returns=list[ProfileInfo], order=_built_in_first)
async def list_profiles(call: Call) -> list[ProfileInfo]:
    """List profiles, the built-in ones first."""
    profiles = call.control.profiles
    return [profiles.describe(profile) for profile in profiles.of(call.principal.workspace).values()]


@routes.add("GET", PROFILE, (*USE, PROFILES), returns=ProfileInfo)
async def get_profile(call: Call) -> ProfileInfo:
    """Describe a profile."""
    return call.control.profiles.describe(call.control.profiles.find(call.principal, call.name))


@routes.add("PUT", PROFILE, (PROFILES,), query=SaveQuery, body=ProfileSpec, returns=ProfileInfo)
async def save_profile(call: Call) -> ProfileInfo:
    """Make a profile, or the next version of one."""
    profiles = call.control.profiles
    async with call.control.changing(call.principal):
        return profiles.describe(profiles.save(call.principal, call.name, call.body, call.query.version))


@routes.add("DELETE", PROFILE, (PROFILES,), status=204)
async def delete_profile(call: Call) -> None:
    """Delete a profile that no sandbox has, with its pool and setup; or undo the edits of a built-in one."""
    await call.control.delete_profile(call.principal, call.name)


@routes.add("POST", "/v1/uploads", (PROFILES,), takes="application/x-tar", returns=UploadInfo)
async def store_upload(call: Call) -> UploadInfo:
    """Store a tar or tar.gz archive for a setup to copy. A profile must name it within the day."""
    return await call.control.uploads.store(call.principal, call.request.stream())


@routes.add("GET", "/v1/pools", (*READ, PROFILES), returns=list[PoolInfo], order=lambda item: item.profile)
async def list_pools(call: Call) -> list[PoolInfo]:
    """List pools, with their hit rates and latencies."""
    return call.control.pools.select(call.principal)


@routes.add("PUT", POOL, (PROFILES,), body=PoolConfig, status=204)
async def set_pool(call: Call) -> None:
    """Set a profile's pool. It fills in the background."""
    profiles = call.control.profiles
    spec = msgspec.structs.replace(profiles.find(call.principal, call.name).spec, pool=call.body)
    async with call.control.changing(call.principal):
        profiles.save(call.principal, call.name, spec)


@routes.add("POST", f"{POOL}/warm", (*USE, PROFILES), returns=PoolInfo, waits=True)
async def warm_pool(call: Call) -> PoolInfo:
    """Wait until a pool has its floor."""
    return await call.control.pools.warm_up(call.principal, call.name)


@routes.add("POST", f"{POOL}/clear", (PROFILES,), returns=PoolInfo)
async def clear_pool(call: Call) -> PoolInfo:
    """Drain a pool, look up its image's tag, run its setup again, and wait until it has its floor."""
    return await call.control.pools.clear(call.principal, call.name)


@routes.add("PUT", "/v1/leases/{name}", USE, body=Lease, status=204)
async def take_lease(call: Call) -> None:
    """Have pools kept for as long as a client process lives."""
    call.control.pool_settings.lease(call.principal, call.name, call.body)
    call.control.pools.tick()


@routes.add("DELETE", "/v1/leases/{name}", USE, status=204)
async def end_lease(call: Call) -> None:
    """Give up a lease's pools."""
    call.control.pool_settings.release(call.principal, call.name)
    call.control.pools.tick()
