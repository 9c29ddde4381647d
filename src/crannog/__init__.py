"""Self-hosted sandboxes for AI agents.

Names are imported on first use, so that the guest and the CLI pay only for what they need.
`__init__.pyi` lists the same names for type checkers.
"""

_EXPORTS = {
    "model.commands": "ProcessInfo",
    "model.errors": """
        CapacityError CommandError CommandInterruptedError CommandTimeoutError ConflictError CrannogError
        DiskFullError FileError InvalidRequestError NotFoundError PathNotFoundError ProcessNotFoundError
        SandboxFailedError SandboxNotFoundError SandboxNotRunningError SnapshotNotFoundError TooLargeError
        ForbiddenError QuotaError SessionNotFoundError UnauthenticatedError UnreachableError
        ProviderOfflineError UnsupportedError""",
    "model.files": "FileEvent FileInfo GrepMatch",
    "sdk.aio.image": "AsyncImage",
    "sdk.sync.image": "Image",
    "model.images": "ImageInfo PullProgress",
    "model.network": "NetworkEvent NetworkPolicy PolicyInfo RuleInfo Verdict",
    "model.secrets": "EnvironmentInfo SecretInfo",
    "sdk.aio.policy": "AsyncPolicy",
    "sdk.aio.secret": "AsyncEnvironment AsyncSecret",
    "sdk.sync.policy": "Policy",
    "sdk.sync.secret": "Environment Secret",
    "model.profiles": "PoolConfig PoolInfo ProfileInfo ProfileSpec Service Step",
    "sdk.aio.manager": "AsyncSandboxManager",
    "sdk.aio.profile": "AsyncPool AsyncProfile",
    "sdk.sync.manager": "SandboxManager",
    "sdk.sync.profile": "Pool Profile",
    "model.results": "ExecResult OutputEvent",
    "model.interpreter": "CodeError CodeEvent CodeResult ContextInfo Execution",
    "model.sandbox": "Mount SandboxInfo",
    "model.people": "AuditEntry Identity KeyInfo MemberInfo NewKey Quota SandboxEvent TeamInfo WorkspaceInfo",
    "sdk.aio.workspace": "AsyncWorkspace",
    "sdk.sync.workspace": "Workspace",
    "model.restore_points": "RestorePointInfo Restored",
    "sdk.aio.restore_point": "AsyncRestorePoint",
    "sdk.sync.restore_point": "RestorePoint",
    "model.ports": "Port",
    "model.snapshots": "Change SnapshotInfo",
    "model.usage": "SandboxUsage",
    "sdk.aio.snapshot": "AsyncSnapshot",
    "sdk.sync.snapshot": "Snapshot",
    "sdk.aio.tools": "AsyncMcp AsyncSkill",
    "sdk.sync.tools": "Mcp Skill",
    "model.tools": "McpResult McpServer McpServerInfo McpTool SandboxSkill SkillInfo",
    "model.agents": "AgentInfo AgentSpec RevisionInfo",
    "sdk.aio.agent": "AsyncAgent",
    "sdk.sync.agent": "Agent",
    "model.sessions": "SessionEvent SessionInfo Turn",
    "sdk.aio.session": "AsyncSession",
    "sdk.sync.session": "Session",
    "model.providers": "ProviderInfo",
    "model.runners": "RunnerInfo",
    "sdk.aio.runner": "AsyncRunner",
    "sdk.sync.runner": "Runner",
    "model.sizes": "Size",
    "model.version": "__version__",
    "sdk.aio.process": "AsyncProcess",
    "sdk.aio.sandbox": "AsyncSandbox",
    "sdk.client": "Client",
    "sdk.sync.process": "Process",
    "sdk.sync.sandbox": "Sandbox",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'crannog' has no attribute {name!r}")
    globals()[name] = getattr(__import__(f"crannog.{_MODULES[name]}", fromlist=[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
