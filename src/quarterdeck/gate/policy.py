"""The stages that give a verdict: the tool's policy, and the supervisor's sign-off."""

from __future__ import annotations

from quarterdeck.core.errors import describe
from quarterdeck.gate import judging
from quarterdeck.gate.call import Call
from quarterdeck.gate.judging import Judgement
from quarterdeck.journal import kinds, payloads
from quarterdeck.tools.verdicts import Proposal, Verdict, deny
from quarterdeck.values.codec import decode


async def first_verdict(call: Call) -> Verdict:
    recorded = call.slot.verdict
    verdict = as_verdict(recorded) if recorded else (await judge(call)).verdict
    if verdict.action == "deny":
        call.refuse("denied", verdict.reason)
    return verdict


async def live_verdict(call: Call) -> Verdict:
    verdict, failed = await judge(call)
    if failed:
        call.keep_approval(verdict.reason)
    if verdict.action == "deny":
        call.refuse("denied", verdict.reason)
    return verdict


async def judge(call: Call) -> Judgement:
    await call.ex.ready()
    context, threads = call.context_for(call.tool.policy), call.ex.services.threads
    judgement = await judging.ask_policy(call.tool, context, call.args, threads)
    call.add(kinds.VERDICT, _data(call, judgement))
    return judgement


async def sign_off(call: Call, verdict: Verdict) -> None:
    ex, slot = call.ex, call.slot
    if slot.sign_off is None and call.frame.signer is not None:
        signer, supervisor = call.frame.signer
        proposal = Proposal(slot.agent, slot.name, decode(slot.args.data), verdict)
        try:
            answer = await ex.within(slot.key, supervisor, signer, proposal)
            judgement = judging.checked(answer, "sign-off", ex.secrets())
        except Exception as error:
            judgement = Judgement(deny(describe(error)), failed=True)
        ex.journal.add(kinds.SIGN_OFF, slot.key, supervisor.author, _data(call, judgement))
    if slot.sign_off is not None and slot.sign_off["action"] == "deny":
        call.refuse("denied", f"the supervisor did not sign off: {slot.sign_off['reason']}")


def as_verdict(data: payloads.Verdict) -> Verdict:
    needs = (data.get("role"), data.get("approvals", 1), data.get("confirm"))
    return Verdict(data["action"], data["reason"], *needs)


def _data(call: Call, judgement: Judgement) -> payloads.Verdict:
    verdict = judgement.verdict
    data = payloads.Verdict(tool=call.slot.name, action=verdict.action, reason=verdict.reason)
    if verdict.role is not None:
        data["role"] = verdict.role
    if verdict.approvals > 1:
        data["approvals"] = verdict.approvals
    if verdict.confirm is not None:
        data["confirm"] = verdict.confirm
    if judgement.failed:
        data["failed"] = True
    return data
