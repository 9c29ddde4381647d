"""`crannog policy`: what sandboxes may reach."""

from __future__ import annotations

import time
from typing import Any, get_args

import click

from crannog import NetworkEvent, Policy, Verdict
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import printable, say
from crannog.cli.options import combined, complete_sandbox, split_rules
from crannog.cli.removal import needless_force_option
from crannog.model.network import Preset, allow_command
from crannog.model.units import format_duration

_MAX_BLOCKS_SHOWN = 8

_sandbox_option = click.option("--sandbox", shell_complete=complete_sandbox, help="For this sandbox only.")
_scope_options = combined(
    _sandbox_option, click.option("--profile", "--preset", help="For this profile only.")
)
_rule_arguments = combined(
    click.argument("rules", metavar="RULE...", nargs=-1, required=True),
    click.option("--method", "methods", multiple=True, help="Only requests with this HTTP method."),
    click.option("--path", help="Only requests for this path, such as /v1/**."),
    _scope_options,
)


@click.group()
def policy() -> None:
    """Decide what sandboxes may reach.

    Rules are the workspace's unless --sandbox or --profile is given. A deny rule always wins, and a
    change applies at once, to open connections too.

    \b
      crannog policy allow api.example.com '*.cdn.example.com:443' 10.0.0.5:5432
      crannog policy deny api.github.com --method DELETE --path '/repos/**'
      crannog policy log
    """


@policy.command()
@click.argument("name", metavar="PRESET", type=click.Choice(get_args(Preset)))
@_scope_options
def init(name: Preset, **scope: Any) -> None:
    """Choose what is allowed without a rule: balanced, deny-all or allow-all."""
    Policy(**scope).set_preset(name)


def _rules(words: tuple[str, ...], methods: tuple[str, ...], path: str | None) -> list[str]:
    if path and not path.startswith("/"):
        raise click.BadParameter("it must start with a slash.", param_hint="--path")
    words = words[words[0] == "network" and len(words) > 1 :]  # As Docker Sandboxes has it.
    if len(words) > 1 and words[0].isupper() and "." not in words[0]:  # `GET host/path`, without quotes.
        methods, words = (*methods, words[0]), words[1:]
    return [f"{','.join(methods).upper()} {rule}{path or ''}".strip() for rule in split_rules(words)]


@policy.command()
@_rule_arguments
def allow(rules: tuple[str, ...], methods: tuple[str, ...], path: str | None, **scope: Any) -> None:
    """Allow hosts, addresses or ranges."""
    Policy(**scope).allow(*_rules(rules, methods, path))


@policy.command()
@_rule_arguments
def deny(rules: tuple[str, ...], methods: tuple[str, ...], path: str | None, **scope: Any) -> None:
    """Refuse hosts, addresses or ranges, whatever allows them."""
    Policy(**scope).deny(*_rules(rules, methods, path))


@policy.command()
@_rule_arguments
@needless_force_option
def rm(rules: tuple[str, ...], methods: tuple[str, ...], path: str | None, **scope: Any) -> None:
    """Remove rules, as `ls` shows them."""
    Policy(**scope).remove(*_rules(rules, methods, path))


@policy.command()
@click.argument("name", metavar="[SANDBOX]", required=False, shell_complete=complete_sandbox)
@_scope_options
@json_option
def ls(name: str | None, sandbox: str | None, profile: str | None, as_json: bool) -> None:
    """List every rule in force, and where it comes from."""
    info = Policy(sandbox=name or sandbox, profile=profile).info()
    if as_json:
        return show_json(info)
    click.echo(f"Preset: {info.preset} ({info.preset_origin})")
    return show_table(
        ["ACTION", "RULE", "FROM"], [[each.action, each.rule, each.origin] for each in info.rules]
    )


@policy.command()
@click.argument("words", metavar="HOST[:PORT]|URL", nargs=-1, required=True)
@click.option("--method", help="Default: GET.")
@click.option("--path", default="", help="With a host.")
@_scope_options
@json_option
def check(words: tuple[str, ...], method: str | None, path: str, as_json: bool, **scope: Any) -> int:
    """Say whether a destination is allowed, and why. Exit with 1 if it is not."""
    if words[:-1] not in ((), ("network",)):
        raise click.UsageError("Give one destination.")
    verdict = Policy(**scope).check(words[-1] + path, method)
    if as_json:
        show_json(verdict, allowed=verdict.allowed)
    else:
        rule = f"rule {verdict.rule} ({verdict.origin})" if verdict.rule else verdict.reason
        facts = "; ".join(filter(None, (rule, verdict.detail)))
        click.echo(printable(f"{'allowed' if verdict.allowed else 'denied'}: {_place(verdict)}: {facts}"))
        if verdict.missing:
            say(f"to allow it: {_allowing([verdict], scope['sandbox'])}")
    return int(not verdict.allowed)


@policy.command()
@click.argument("name", metavar="[SANDBOX]", required=False, shell_complete=complete_sandbox)
@_sandbox_option
@click.option("--denied", is_flag=True, help="Leave out what was allowed.")
@json_option
def log(name: str | None, sandbox: str | None, denied: bool, as_json: bool) -> None:
    """List what sandboxes reached and were refused, the most recent last."""
    events = [each for each in Policy(sandbox=name or sandbox).log() if not (denied and each.allowed)]
    if as_json:
        return show_json(events)
    rows = [
        [
            each.sandbox,
            _place(each),
            each.reason,
            each.rule or "-",
            str(each.count),
            f"{format_duration(time.time() - each.last_seen.timestamp())} ago",
            each.detail,
        ]
        for each in events
    ]
    return show_table(["SANDBOX", "HOST", "REASON", "RULE", "COUNT", "LAST SEEN", "DETAIL"], rows)


def explain_blocks(denials: list[NetworkEvent], sandbox: str | None) -> None:
    """`sandbox` names one that is still there to be given the rules."""
    blocks = [each for each in denials if each.reason != "unreachable"][-_MAX_BLOCKS_SHOWN:]
    for each in blocks:
        cause = f"deny rule {each.rule}" if each.rule else each.reason.replace("-", " ")
        say(f"blocked {_place(each)} ({'; '.join(filter(None, (cause, each.detail)))})")
    if any(each.missing for each in blocks):
        say(f"to allow that: {_allowing(list(blocks), sandbox)}")
    if any(each.rule for each in blocks):
        say("a deny rule always wins; `crannog policy ls` shows whose it is, and `policy rm` removes it")


def _place(verdict: Verdict) -> str:
    host = f"[{verdict.host}]" if ":" in verdict.host else verdict.host
    return f"{host}:{verdict.port}" if verdict.port else host


def _allowing(verdicts: list[Verdict], sandbox: str | None) -> str:
    rules = list(dict.fromkeys(rule for each in verdicts for rule in each.missing))
    return allow_command(rules, *(["--sandbox", sandbox] if sandbox else []))
