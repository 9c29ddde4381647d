"""A project's sandbox: finding it, making it and removing it, each only as far as the user has approved."""

import hashlib
import os
from collections.abc import Callable

import msgspec

from crannog.model.errors import CommandError, ConflictError, SandboxNotFoundError
from crannog.model.sandbox import ENVFILE_LABEL
from crannog.sdk.arguments import image_reference, refuse_on_server
from crannog.sdk.client import Client, default_client
from crannog.sdk.envfile.host_commands import Hook, run_hook
from crannog.sdk.envfile.plan import HOST_COMMAND, Item, Plan, digest_of, hook_items
from crannog.sdk.envfile.project import Project
from crannog.sdk.envfile.provisioning import provision
from crannog.sdk.envfile.records import Approval, Progress, Record
from crannog.sdk.sync.sandbox import Sandbox
from crannog.sdk.sync.secret import Secret

_START_OVER = "`crannog env rm` removes it, so that it can be made anew."


class Deployment:
    def __init__(self, project: Project, client: Client | None = None) -> None:
        self.project = project
        self._client = client or default_client()
        # What was approved or made for one server says nothing of another, or of this machine.
        url = self._client.url
        identity = project.identity + (f"-{hashlib.sha256(url.encode()).hexdigest()[:16]}" if url else "")
        self._approval = Record(self._client.home, identity, Approval)
        self._progress = Record(self._client.home, identity, Progress)

    def plan(self, *, skip_host_commands: bool = False) -> Plan:
        if self._client.server:
            refuse_on_server(self._client, self.project.mounts, image_reference(self.project.image or ""))
        progress = self._progress.read()
        recipe = progress.recipe if progress and progress.has_reach and self.find() else None
        return Plan(self.project, self._client, skip_host_commands=skip_host_commands, reaching_recipe=recipe)

    def needs_approval(self, plan: Plan) -> bool:
        """A host command is asked about each time, since a script that it calls may have changed."""
        approval = self._approval.read()
        if approval is None or approval.plan != plan.digest:
            return bool(plan.risks)
        return HOST_COMMAND in plan.risks and not approval.covers_host_commands

    def remember(self, plan: Plan, *, host_commands: bool = False) -> None:
        self._approval.write(Approval(plan.digest, host_commands))

    def find(self) -> Sandbox | None:
        """Its sandbox, finished or not. Raises if one that it did not make has the name."""
        try:
            sandbox = Sandbox.get(self.project.name, client=self._client)
        except SandboxNotFoundError:
            return None
        if sandbox.last_seen.used_by.get(ENVFILE_LABEL) != self.project.identity:
            raise ConflictError(
                f"There is a sandbox named {sandbox.name}, which was not made from {self.project.directory}.",
                "Choose another name, in the file or with --name.",
            )
        return sandbox

    def usable(self) -> Sandbox:
        """Its sandbox, once that is set up. A postCreate command may use it."""
        if not (sandbox := self.find()):
            raise SandboxNotFoundError(
                f"There is no sandbox {self.project.name} yet.", "`crannog env create` makes it."
            )
        self._progress_of(sandbox)
        return sandbox

    def finished(self) -> Sandbox | None:
        """Its sandbox, if there is one. Raises if that was left half made."""
        if (sandbox := self.find()) and self._progress_of(sandbox).stage != "finished":
            raise ConflictError(f"The postCreate commands of {sandbox.name} have not succeeded.", _START_OVER)
        return sandbox

    def is_outdated(self, plan: Plan) -> bool:
        """Whether the files have changed, since its sandbox was made, in what only a new one gets."""
        progress = self._progress.read()
        return progress is not None and progress.recipe != plan.recipe

    def apply(self, plan: Plan, on_output: Callable[[str], object], *, approved: bool = False) -> Sandbox:
        """Finds its sandbox or makes it. `approved` stands for the user's yes, this once."""
        if not approved and self.needs_approval(plan):
            raise ConflictError("The plan has not been approved.")
        self._run(plan.hooks, "initialize")
        if sandbox := self.finished():
            return sandbox
        sandbox = provision(plan, self._client, on_output)
        teardown = digest_of(self.teardown()) if plan.hooks else None
        progress = Progress(sandbox.id, "set up", plan.recipe, teardown, bool(plan.risks))
        self._progress.write(progress)
        try:
            self._run(plan.hooks, "postCreate")
        except CommandError as error:
            raise CommandError(error.message, f"The sandbox {sandbox.name} is kept. {_START_OVER}") from None
        self._progress.write(msgspec.structs.replace(progress, stage="finished"))
        return sandbox

    def removal(self, sandbox: Sandbox) -> list[Item]:
        """What `remove` deletes."""
        own = [each for each in Secret.list(client=self._client) if each.scope == f"sandbox {sandbox.name}"]
        return [
            Item("sandbox", f"{sandbox.name}, with its files; host directories stay"),
            *(Item("secret", each.name) for each in own),
        ]

    def teardown(self) -> list[Item]:
        """With the variables of its commands, which say what they act on."""
        items = hook_items(hook for hook in self.project.hooks if hook.phase == "preRemove")
        variables = " ".join(f"{name}={value}" for name, value in self._variables().items())
        return [Item("variables", variables), *items] if items else []

    def is_teardown_approved(self, sandbox: Sandbox) -> bool:
        """Whether preRemove is as it was in the plan that made the sandbox, which may have edited it."""
        progress, digest = self._progress.read(), digest_of(self.teardown())
        return progress is not None and (progress.sandbox, progress.teardown) == (sandbox.id, digest)

    def remove(
        self, sandbox: Sandbox, shown: list[Item], teardown: bool, warn: Callable[[str], object]
    ) -> None:
        """`shown` is the `removal` that the user agreed to. A failing preRemove does not stop it."""
        try:
            self._run(self.project.hooks if teardown else [], "preRemove")
        except CommandError as error:
            warn(error.message)
        if added := [item.text for item in self.removal(sandbox) if item not in shown]:
            raise ConflictError(
                f"Nothing was removed: the sandbox has new secrets, {', '.join(added)}.", "Try again."
            )
        sandbox.delete()
        self._progress.remove()

    def _progress_of(self, sandbox: Sandbox) -> Progress:
        if (progress := self._progress.read()) is None or progress.sandbox != sandbox.id:
            raise ConflictError(
                f"The setup of {sandbox.name} was interrupted, or is still running.", _START_OVER
            )
        return progress

    def _variables(self) -> dict[str, str]:
        project = self.project
        return {
            "SBX_ENV_FILE": project.files[-1],
            "SBX_ENV_FILES": os.pathsep.join(project.files),
            "SBX_ENV_DIR": project.directory,
            "SBX_SANDBOX_NAME": project.name,
            "SBX_AGENT": project.definition.agent,
            "SBX_WORKSPACE": project.workspace or "",
        }

    def _run(self, hooks: list[Hook], phase: str) -> None:
        for hook in hooks:
            if hook.phase == phase:
                run_hook(hook, self._variables())
