"""However a function is annotated, wrapped or bound, a model sets only its open arguments."""

from dataclasses import dataclass
from functools import partial, partialmethod, update_wrapper, wraps
from typing import Annotated, NewType, Optional

import pytest
from pydantic import BaseModel
from typing_extensions import TypeAliasType

import quarterdeck as qd
from quarterdeck.errors import BadTeam
from quarterdeck.testing import ScriptedModel, call

Who = qd.Context


@dataclass(frozen=True)
class OurContext(qd.Context): ...


class Envelope(BaseModel):
    who: qd.Context | None = None


def run(tool, *calls):
    model = ScriptedModel({"a": [*calls, "Done."]})
    runtime = qd.Runtime("memory://", model=model)
    return runtime.run_sync(qd.Agent("a", "Help.", tools=[tool]), "Hi", caller="kim")


def allowed(fn, **options):
    return qd.write_tool(fn, **{"name": "refund", "policy": lambda: qd.allow(), **options})


@pytest.mark.parametrize(
    "hint",
    [
        qd.Context | None, Optional[qd.Context], Annotated[qd.Context, "who"], OurContext, "Who",  # noqa: UP045
        "qd.Context | None", "Optional[unimported.Context]", NewType("New", qd.Context),
        TypeAliasType("Alias", qd.Context | None),
    ],
    ids=str,
)  # fmt: skip
def test_the_context_is_known_however_it_is_annotated(hint):
    def refund(who, order: str) -> str:
        return who.caller

    refund.__annotations__["who"] = hint
    tool = allowed(refund)
    assert list(tool.spec.parameters["properties"]) == ["order"]
    assert run(tool, call("refund", order="1")).writes[0].result == "kim"


@pytest.mark.parametrize("hint", [qd.Context | None, list[qd.Context], Envelope], ids=str)
def test_a_context_anywhere_else_is_refused(hint):
    def refund(order: str, who) -> str: ...

    refund.__annotations__["who"] = hint
    with pytest.raises(BadTeam, match="first"):
        allowed(refund)


def refund(tenant: str, ctx: qd.Context, order: str) -> str:
    """Refund an order."""
    return f"{tenant} {ctx.caller} {order}"


def passing(fn):
    @wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


@wraps(refund)
def for_acme(ctx, order):
    return refund("acme", ctx, order)


class Desk:
    async def refund(self, tenant: str, ctx: "Who", order: str) -> str:
        """Refund an order."""
        return refund(tenant, ctx, order)

    acme = partialmethod(refund, tenant="acme")
    __call__ = refund


@pytest.mark.parametrize(
    "bound",
    [
        partial(refund, "acme"),
        partial(refund, tenant="acme"),
        partial(passing(refund), tenant="acme"),
        passing(partial(refund, tenant="acme")),
        update_wrapper(partial(refund, tenant="acme"), refund),
        for_acme,
        partial(Desk().refund, tenant="acme"),
        partial(passing(Desk().refund), "acme"),
        Desk().acme,
        partial(Desk(), tenant="acme"),
    ],
)
def test_a_bound_value_is_in_no_schema_and_cannot_be_set(bound):
    tool = allowed(bound)
    assert tool.spec.description == "Refund an order."
    assert list(tool.spec.parameters["properties"]) == ["order"]
    result = run(tool, call("refund", order="1", tenant="other"), call("refund", order="1"))
    assert [write.result for write in result.writes] == ["acme kim 1"]


@pytest.mark.parametrize(
    "policy",
    [lambda limit: qd.deny(str(limit)), lambda **args: qd.deny(str(args["limit"]))],
)
def test_an_argument_cannot_replace_what_a_policy_was_bound_to(policy):
    def spend(limit: int) -> str: ...

    tool = allowed(spend, policy=partial(policy, limit=5))
    assert tool.policy(qd.Context(), {"limit": 900}).reason == "5"


def test_a_method_is_told_to_be_bound():
    with pytest.raises(BadTeam, match=r"qd.read_tool\(desk.refund\)"):
        qd.read_tool(Desk.refund)


class Yielding:
    def __call__(self, order: str):
        yield order


@pytest.mark.parametrize("fn", [Yielding(), partial(Yielding()), Yielding().__call__])
def test_a_generator_is_refused(fn):
    with pytest.raises(BadTeam, match="yield"):
        allowed(fn)


def cancel(order: str, fee: float = 0) -> str: ...


def test_the_users_part_is_declared_with_the_tool():
    tool = qd.write_tool(
        cancel, asked_for="to cancel", from_user="order", confirmation="Cancel {order}, {fee:.2f}?"
    )
    assert (tool.asked_for, tool.from_user) == ("to cancel", ("order",))
    assert tool.confirmation(qd.Context(), {"order": "{fee}", "fee": 2}) == "Cancel {fee}, 2.00?"
    tool = qd.write_tool(cancel, confirmation=lambda ctx, order: f"{ctx.caller}: {order}?")
    assert tool.confirmation(qd.Context(caller="kim"), {"order": "1", "fee": 2}) == "kim: 1?"


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"asked_for": " "}, "phrase"),
        ({"asked_for": True}, "phrase"),
        ({"from_user": ["address"]}, "any of: order, fee"),
        ({"from_user": True}, "list"),
        ({"confirmation": "Cancel {id}?"}, "any of: order, fee"),
        ({"confirmation": "Cancel {}?"}, "any of: order, fee"),
        ({"confirmation": "Cancel {order?"}, "format string"),
        ({"confirmation": Desk().refund}, "takes tenant"),
    ],
)
def test_a_bad_option_names_the_fix(options, fix):
    with pytest.raises(BadTeam, match=fix):
        qd.write_tool(cancel, **options)


def test_a_body_that_did_not_run_is_not_a_write():
    ran = []

    async def later(order: str) -> str:
        ran.append(order)
        return "refunded"

    def never(order: str):
        ran.append("never")
        yield order

    @wraps(later)
    async def unawaited(order):
        return later(order)

    for wrapped in (passing(later), unawaited):
        assert run(allowed(wrapped), call("refund", order="1")).writes[0].result == "refunded"
    result = run(allowed(passing(never)), call("refund", order="1"))
    assert (result.writes, result.problems[0].outcome, ran) == ((), "not_done", ["1", "1"])

    def hidden(order: str):
        return never(order)

    result = run(allowed(hidden), call("refund", order="1"))
    assert (result.writes, result.pending[0].kind) == ((), "in_doubt")
