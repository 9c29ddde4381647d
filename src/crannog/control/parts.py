"""Puts the control layer together."""

from collections.abc import Callable

from crannog.control.agents.catalog import Agents
from crannog.control.agents.installs import Installs
from crannog.control.agents.launcher import Launcher
from crannog.control.backups.backups import Backups
from crannog.control.e2b.sandboxes import E2bSandboxes
from crannog.control.e2b.tokens import Tokens
from crannog.control.editor.accesses import Accesses
from crannog.control.editor.editor import Editor
from crannog.control.editor.repository_view import RepositoryView
from crannog.control.grants.egress import Egress
from crannog.control.grants.environments import Environments
from crannog.control.grants.grants import Grants
from crannog.control.grants.network_log import NetworkLog
from crannog.control.grants.policies import Policies
from crannog.control.grants.secrets import Secrets
from crannog.control.guests.errands import Errands
from crannog.control.guests.guests import Guests
from crannog.control.guests.onlooker import Onlooker
from crannog.control.identity import key_file_of, node_of, open_storage
from crannog.control.images.images import Images
from crannog.control.interpreter.interpreter import Interpreter
from crannog.control.interpreter.kernels import Kernels
from crannog.control.interpreter.kits import Kits
from crannog.control.lifecycle.holders import Holders
from crannog.control.lifecycle.keeper import Keeper
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.pruning import Pruning
from crannog.control.lifecycle.recovery import Recovery
from crannog.control.lifecycle.sleep import Sleep
from crannog.control.nodes.fleet import Fleet
from crannog.control.nodes.local import LocalNode
from crannog.control.nodes.placement import Placement
from crannog.control.nodes.runners import Runners
from crannog.control.people.audit import Audit
from crannog.control.people.browsers import Browsers
from crannog.control.people.keys import Keys
from crannog.control.people.members import Members
from crannog.control.people.workspaces import Workspaces
from crannog.control.pools.pool_settings import PoolSettings
from crannog.control.pools.pools import Pools
from crannog.control.ports.ports import Ports
from crannog.control.profiles.builds import Builds
from crannog.control.profiles.profiles import Profiles
from crannog.control.profiles.renewal import Renewal
from crannog.control.profiles.services import Services
from crannog.control.profiles.setups import Setups
from crannog.control.profiles.uploads import Uploads
from crannog.control.resources.admission import Admission
from crannog.control.resources.quotas import Quotas
from crannog.control.resources.sampling import Sampling
from crannog.control.resources.usage import Usage
from crannog.control.sandboxes.blueprints import Blueprints
from crannog.control.sandboxes.departures import Departures
from crannog.control.sandboxes.events import Events
from crannog.control.sandboxes.list_feed import ListFeed
from crannog.control.sandboxes.provisioning import Provisioning
from crannog.control.sandboxes.registry import Registry
from crannog.control.sandboxes.sandboxes import Sandboxes
from crannog.control.sandboxes.timelines import Timelines
from crannog.control.sessions.belongings import Belongings
from crannog.control.sessions.drivers import Drivers
from crannog.control.sessions.housing import Housing
from crannog.control.sessions.roster import Roster
from crannog.control.sessions.sessions import Sessions
from crannog.control.sessions.upkeep import Upkeep
from crannog.control.snapshots.restore_points import RestorePoints
from crannog.control.snapshots.snapshot_copies import SnapshotCopies
from crannog.control.snapshots.snapshot_files import SnapshotFiles
from crannog.control.snapshots.snapshots import Snapshots
from crannog.control.snapshots.storage import Storage
from crannog.control.templates.building import TemplateBuilds
from crannog.control.templates.catalog import Templates
from crannog.control.tools.mcp_servers import McpServers
from crannog.control.tools.skills import Skills
from crannog.control.tools.toolbox import Toolbox
from crannog.gateway.names import canonical_host, join_port
from crannog.gateway.rules import parse_rule
from crannog.gateway.sources import PackageSources
from crannog.images.library import ImageLibrary
from crannog.model.settings import Settings
from crannog.providers.native.provider import NativeProvider
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.people import WorkspaceRecord
from crannog.store.vault import Vault


class Parts:
    """The public ones are what the API calls."""

    def __init__(
        self,
        settings: Settings,
        sources: PackageSources,
        clock: Callable[[], float],
        store: Store | None = None,
    ) -> None:
        home = settings.home
        self._store = store = store or Store(home / "store.db")
        self.events = Events()
        self._registry = registry = Registry(store, self.events, clock)
        self._provider = provider = NativeProvider(settings)
        self._admission = admission = Admission(settings, provider)
        library = ImageLibrary(home, provider)
        vault = Vault(key_file_of(settings))

        # Who may do how much.
        self.members = members = Members(store, clock)
        self.keys = keys = Keys(store, members, clock)
        self.browsers = Browsers(keys, clock)
        self.audit = Audit(store, settings.audit_for, clock)
        self.holders = holders = Holders(settings.abandon_after, clock)
        workspaces = Catalog(store, WorkspaceRecord)
        quotas = Quotas(workspaces, registry)

        # Where sandboxes run.
        self.images = images = Images(store, vault, library, admission, settings, clock)
        local = LocalNode(provider, images, library, admission, sources, settings, node_of(home))
        self._fleet = fleet = Fleet(local, registry, settings)
        blobs, server = open_storage(store, settings)
        self._blobs = blobs

        # What defines a sandbox.
        self.secrets = secrets = Secrets(store, vault, registry, clock)
        self.environments = environments = Environments(store, secrets, clock)
        self.uploads = uploads = Uploads(store, blobs, quotas, admission, home, clock)
        self.profiles = profiles = Profiles(
            store, images, environments, fleet, uploads, settings.default_profile, clock
        )
        source_rules = tuple(
            parse_rule(join_port(canonical_host(host), port)) for host, port in sources.endpoints
        )
        self.skills = skills = Skills(store, clock)
        self.mcp_servers = mcp_servers = McpServers(store, clock)
        self.agents = agents = Agents(store, profiles, skills, mcp_servers, fleet, clock)
        grants = Grants(store, profiles, environments, secrets, mcp_servers, fleet, source_rules, clock)

        # Its network.
        self._egress = egress = Egress(fleet, grants)
        self.policies = Policies(registry, grants, profiles, local.gateway.settings)
        self.network_log = NetworkLog(store, registry, fleet, clock)

        # Its life.
        errands = Errands(fleet, grants)
        services = Services(errands)
        self._lifecycle = lifecycle = Lifecycle(
            registry, fleet, egress, grants, profiles, services, quotas, settings.stop_grace
        )
        lifecycle.on_destroyed += [secrets.forget_sandbox, self.network_log.note_departure]
        self.keeper = keeper = Keeper(registry, lifecycle, fleet, admission, holders, settings, clock)
        self.sleep = Sleep(registry, lifecycle, keeper, holders, clock)
        self.ports = Ports(registry, lifecycle, keeper, fleet, settings)
        self.onlooker = onlooker = Onlooker(registry, fleet)
        self.pruning = Pruning(registry, lifecycle, fleet, onlooker)
        self.departures = Departures(registry, lifecycle)
        self.usage = Usage(store, registry, fleet, settings.prices, clock)
        self.snapshots = snapshots = Snapshots(store, registry, lifecycle, fleet, library, quotas, clock)
        self._storage = storage = Storage(blobs, server, snapshots, fleet) if server else None
        self._copies = copies = SnapshotCopies(snapshots, storage, fleet, admission, home)
        self.snapshot_files = SnapshotFiles(snapshots, copies, fleet, admission, settings)
        images.users.append(snapshots.layers.in_use)

        self._recovery = recovery = Recovery(registry, fleet, lifecycle, egress, clock)
        self.runners = Runners(store, fleet, recovery, registry, members, images, snapshots, settings, clock)
        if "kubernetes" in settings.providers:
            from crannog.control.nodes.kubernetes import kubernetes_node

            fleet.add(kubernetes_node(fleet, registry, images, snapshots, blobs, vault, settings))

        # Making one.
        self.placement = placement = Placement(fleet, registry, grants, profiles)
        blueprints = Blueprints(
            profiles,
            agents,
            grants,
            snapshots,
            fleet,
            placement,
            provider.check_mounts,
            images,
            library,
            settings.default_ttl,
            clock,
        )
        self._builds = builds = Builds(registry, lifecycle, fleet, snapshots, errands, self.network_log)
        setups = Setups(builds, blueprints, profiles, grants, uploads)
        self.installs = installs = Installs(builds, blueprints, grants, errands, settings, sources.ca_bundle)
        provisioning = Provisioning(
            registry, lifecycle, profiles, fleet, setups, installs, snapshots, copies, services, errands
        )
        self.pool_settings = PoolSettings(store, profiles, holders, clock)
        self.pools = pools = Pools(
            self.pool_settings,
            lifecycle,
            profiles,
            blueprints,
            provisioning,
            images,
            fleet,
            placement,
            setups,
            services,
            grants,
            quotas,
            clock,
        )
        self.templates = templates = Templates(store, profiles, setups, snapshots, pools, clock)
        self.template_builds = TemplateBuilds(
            templates, profiles, setups, services, images, uploads, snapshots, quotas, lifecycle, clock
        )
        renewal = Renewal(registry, lifecycle, fleet, profiles, blueprints, provisioning, snapshots)
        self.sandboxes = Sandboxes(
            registry,
            lifecycle,
            fleet,
            keeper,
            snapshots,
            profiles,
            secrets,
            blueprints,
            provisioning,
            pools,
            renewal,
            quotas,
        )
        self.backups = Backups(store, registry, lifecycle, snapshots, provider, local, settings)
        self.guests = guests = Guests(registry, lifecycle, fleet, admission, grants, renewal)
        self.workspaces = Workspaces(
            store, workspaces, members, keys, quotas, secrets, registry, lifecycle, self.ports, clock
        )

        # What the dashboard shows of it.
        self.list_feed = ListFeed(registry, clock)
        self.timelines = timelines = Timelines(registry, self.events)
        self.sampling = Sampling(registry, lifecycle, fleet, clock)
        self.accesses = accesses = Accesses(registry, timelines, clock)
        self.workspaces.on_member_removed.append(accesses.forget_member)
        self.editor = Editor(registry, accesses, guests, onlooker)
        self.repository_view = RepositoryView(onlooker)

        # What E2B's clients see of it.
        self.e2b_tokens = Tokens(keys, vault)
        self.e2b = E2bSandboxes(registry, lifecycle, fleet, self.e2b_tokens, settings, clock)

        # The interpreter in it.
        kits = Kits(
            registry, lifecycle, fleet, builds, setups, snapshots, blueprints, profiles, grants, errands
        )
        kernels = Kernels(registry, fleet, grants, kits)
        self.interpreter = Interpreter(registry, lifecycle, guests, grants, kernels)
        pools.on_made.append(self.interpreter.warm)

        # The agent in it.
        self.toolbox = Toolbox(registry, lifecycle, fleet, guests, grants, errands, skills, mcp_servers)
        self.restore_points = RestorePoints(
            store, registry, lifecycle, snapshots, provider, library, admission, settings, clock
        )
        self.launcher = Launcher(registry, guests, grants, self.toolbox, self.restore_points)
        housing = Housing(
            store,
            registry,
            lifecycle,
            fleet,
            blueprints,
            self.sandboxes,
            guests,
            snapshots,
            copies,
            storage,
            clock,
        )
        drivers = Drivers(store, fleet, grants, errands, self.toolbox, self.restore_points)
        roster = Roster(store, lifecycle, housing, drivers, admission, clock)
        self.upkeep = Upkeep(roster, store, registry, lifecycle, fleet, keeper, housing, settings, clock)
        self.sessions = Sessions(
            roster, self.upkeep, store, lifecycle, blueprints, snapshots, housing, admission, quotas, clock
        )
        lifecycle.on_destroyed.append(self.upkeep.note_destroyed)
        belongings = Belongings(store, roster, fleet, secrets, self.ports, egress)
        belongings.follow(lifecycle, housing)
        self.workspaces.on_member_removed.append(belongings.forget_member)
        quotas.bytes_in_sessions = roster.bytes_stored
        skills.users.append(roster.pinned_skills)
        mcp_servers.copies.append(roster.pinned_servers)
        snapshots.is_session_open = roster.is_open
        self.pruning.is_spared = self.upkeep.holds_unsaved_work
        self.workspaces.on_member_removed.append(snapshots.drop_memories)
        self.workspaces.on_team_deleted.append(self.runners.forget_team)
        self.workspaces.on_member_removed.append(self.upkeep.dismiss)
