"""Tokens, static slots, rules and dependencies."""

from typing import Annotated

from fastapi import Path

from toolcell.api.routing import CallerDep, Done, Limit, ServiceDep, guarded_router
from toolcell.auth.tokens import IssuedToken, NewToken, TokenView
from toolcell.gate.rules import NewRule, RuleView
from toolcell.models import Name, Page, SlotName
from toolcell.submit.dependency_approval import DependencyView
from toolcell.tools.slots import SlotSetting, SlotView

router = guarded_router("settings", "/admin")

Slot = Annotated[SlotName, Path(description="TOOL.PARAMETER")]


@router.post("/tokens", status_code=201)
def create_token(service: ServiceDep, caller: CallerDep, token: NewToken) -> IssuedToken:
    """A `human` or `admin` token is as strong as a shell on the service's host."""
    return service.tokens.create(caller, token)


@router.get("/tokens")
def list_tokens(
    service: ServiceDep, caller: CallerDep, after: str = "", limit: Limit = 100
) -> Page[TokenView]:
    return service.tokens.page(caller, after, limit)


@router.delete("/tokens/{token_id}")
def revoke_token(service: ServiceDep, caller: CallerDep, token_id: str) -> Done:
    service.tokens.revoke(caller, token_id)
    return Done()


@router.get("/slots")
def list_slots(service: ServiceDep, caller: CallerDep) -> Page[SlotView]:
    return Page(items=service.slots.all(caller))


@router.put("/slots/{slot}")
def set_slot(service: ServiceDep, caller: CallerDep, slot: Slot, setting: SlotSetting) -> Done:
    service.slots.set(caller, slot, setting)
    return Done()


@router.delete("/slots/{slot}")
def clear_slot(service: ServiceDep, caller: CallerDep, slot: Slot) -> Done:
    service.slots.set(caller, slot, None)
    return Done()


@router.get("/rules")
def list_rules(service: ServiceDep, caller: CallerDep) -> Page[RuleView]:
    return Page(items=service.rules.all(caller))


@router.get("/rules/{name}")
def show_rule(service: ServiceDep, caller: CallerDep, name: Name) -> RuleView:
    return service.rules.show(caller, name)


@router.put("/rules/{name}")
def set_rule(service: ServiceDep, caller: CallerDep, name: Name, rule: NewRule) -> RuleView:
    """Approve a kind of write in advance. No person then sees what such a write says."""
    return service.rules.set(caller, name, rule)


@router.delete("/rules/{name}")
def delete_rule(service: ServiceDep, caller: CallerDep, name: Name) -> Done:
    service.rules.delete(caller, name)
    return Done()


class Decided(Done):
    stopped_tools: list[str]
    """The tools that cannot run because this package is denied."""


@router.get("/dependencies")
def list_dependencies(service: ServiceDep, caller: CallerDep) -> Page[DependencyView]:
    """Those that tools have asked for or an admin has decided on, and which tools are stopped."""
    return Page(items=service.dependencies.asked_for(caller))


@router.post("/dependencies/{name}/allow")
def allow_dependency(service: ServiceDep, caller: CallerDep, name: Name) -> Decided:
    """Let tools use a package. Those that its denial stopped run again."""
    return Decided(stopped_tools=service.dependencies.decide(caller, name, allow=True))


@router.post("/dependencies/{name}/deny")
def deny_dependency(service: ServiceDep, caller: CallerDep, name: Name) -> Decided:
    """Refuse a package, even one that the policy allows, and stop the tools that use it."""
    return Decided(stopped_tools=service.dependencies.decide(caller, name, allow=False))
