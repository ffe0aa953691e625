"""Who may approve a write, and who may settle it when it is in doubt."""

import pytest

import quarterdeck as qd
from quarterdeck.errors import NotAllowed
from quarterdeck.testing import ScriptedModel, asked, call


class Treasury:
    """One wire that Maria has asked for. The bank's reply to the first try can be lost."""

    def __init__(self, *, loses_reply=False, allowances=(), **need):
        self.sent = []

        @qd.write_tool(policy=lambda: qd.ask("a wire", **need), allowances=allowances)
        def wire(amount: int) -> str:
            self.sent.append(amount)
            if loses_reply and len(self.sent) == 1:
                raise ConnectionError("no reply")
            return "sent"

        self.team = qd.Agent("clerk", "Send wires.", tools=[wire])
        script = {"clerk": [call("wire", amount=70), "Done."], "asked_for": lambda _: asked(True)}
        self.runtime = qd.Runtime(model=ScriptedModel(script))

    async def start(self):
        result = await self.runtime.run(self.team, "Wire 70.", run_id="r", origin="maria")
        return result.pending[0]

    async def approve(self, item, *people):
        for name in people:
            await self.runtime.approve(item.id, by=name, roles=[item.role or "none"])
        return await self.runtime.resume(self.team, "r")


NEEDS = [{"role": "finance"}, {"approvals": 2}, {"role": "finance", "approvals": 2}]


@pytest.mark.parametrize("need", NEEDS)
async def test_the_submitter_is_no_approver_where_a_role_or_several_are_asked_for(need):
    treasury = Treasury(**need)
    item = await treasury.start()
    for by, edit in [("maria", None), (" Maria ", None), ("maria", {"amount": 71})]:
        with pytest.raises(NotAllowed, match="submitted the run"):
            await treasury.runtime.approve(item.id, by=by, roles=["finance"], args=edit)
    assert await treasury.runtime.pending() == [item]
    await treasury.approve(item, *["omar", "li"][: item.approvals])
    assert treasury.sent == [70]


async def test_the_submitter_may_give_a_plain_approval_and_may_reject_any():
    plain, strict = Treasury(), Treasury(role="finance")
    await plain.approve(await plain.start(), "maria")
    await strict.runtime.reject((await strict.start()).id, by="maria")
    assert (plain.sent, await strict.runtime.pending()) == ([70], [])


@pytest.mark.parametrize("happened", [True, False])
async def test_settling_a_write_in_doubt_takes_the_role_of_its_approval(happened):
    treasury = Treasury(loses_reply=True, role="finance")
    [doubt] = (await treasury.approve(await treasury.start(), "omar")).pending
    for roles in ([], ["support"], "fin"):
        with pytest.raises(NotAllowed, match="the role 'finance'"):
            await treasury.runtime.resolve(doubt.id, happened=happened, by="li", roles=roles)
    await treasury.runtime.resolve(doubt.id, happened=happened, by="li", roles=["finance"])
    assert (await treasury.runtime.resume(treasury.team, "r")).status == "completed"
    assert treasury.sent == ([70] if happened else [70, 70])


async def test_an_allowances_role_binds_the_write_in_doubt_too():
    daily = qd.Allowance("wires", limit=10, amount="amount", role="treasurer")
    treasury = Treasury(loses_reply=True, allowances=[daily])
    [doubt] = (await treasury.approve(await treasury.start(), "omar")).pending
    assert (doubt.kind, doubt.role) == ("in_doubt", "treasurer")


@pytest.mark.parametrize("need", NEEDS)
async def test_the_submitter_cannot_have_such_a_write_made_again(need):
    treasury = Treasury(loses_reply=True, **need)
    item = await treasury.start()
    [doubt] = (await treasury.approve(item, *["omar", "li"][: item.approvals])).pending
    with pytest.raises(NotAllowed, match="submitted the run"):
        await treasury.runtime.resolve(doubt.id, happened=False, by="maria", roles=["finance"])
    await treasury.runtime.resolve(doubt.id, happened=True, by="maria", roles=["finance"])
    await treasury.runtime.resume(treasury.team, "r")
    assert treasury.sent == [70]
