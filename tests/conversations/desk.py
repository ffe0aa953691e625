"""The application under test: three tools that pay, their policy, the teams and their model.

A customer's message is a plan, such as `#2 refund o1 150 p4 & ask; forget o0`. Steps are separated
by `;`, and the parts of a step, joined by `&`, are called in parallel. A part is one of these:

    refund o1 150 p4          order o1, to pay for purchase p4; or else `credit` or `voucher`
    again refund o1 150 p4    the same, in a later message, even if its call still waits
    insist refund o1 150 p4   the same, even if it is known to be paid
    forget o1                 take that request back
    ask                       the agent is to ask the customer a question
    suppose                   the judge says no while this is the last message
    mumble                    the judge says neither yes nor no
    hello                     nothing to do

Only the purchase is an id. So two orders for one purchase are two writes to the same thing.
"""

import functools
import json
import re
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

import quarterdeck as qd
from quarterdeck.teams import Node
from quarterdeck.testing import asked, call, delegate

TOOLS = ("refund", "credit", "voucher")
TOPOLOGIES = ("agent", "supervisor", "graph", "guard", "gateway")
APPROVAL_TTL = timedelta(days=14)
ALLOWANCE = qd.Allowance(
    "payouts", limit=700, amount="amount", key=lambda ctx: ctx.caller["name"], role="finance"
)
# The supervisor asks an approver about two amounts, and the customer about one. No edit gives them.
RISKY_AMOUNTS = (40, 170)
ODD_AMOUNT = 30
RISK = qd.ask("the supervisor is unsure", role="risk")


def verdict_on(amount, release):
    """The policy. Each release gives another reason, so an earlier approval no longer covers it."""
    if amount > 1000:
        return qd.deny("too much")
    if amount > 500:
        return qd.ask(f"large, by rule {release}", role="finance", approvals=2)
    if amount > 350:  # the allowance wants another role, so that takes a second item
        return qd.ask(f"unusual, by rule {release}", role="legal")
    if amount > 200:
        return qd.ask(f"middling, by rule {release}", confirm="Are you sure?")
    if amount > 100:
        return qd.ask(f"small, by rule {release}")
    if amount > 50:
        return qd.confirm("Are you sure?")
    return qd.allow()


def receipt(order):
    return f"receipt {order}."


# Teams


@functools.cache
def tools(is_upgraded):
    """`refund` has a phrase for the judge. The upgrade adds a tool that reads.

    `voucher` is idempotent, and its subject is the purchase, whoever the customer is. The bank can
    be asked about both, but of a `credit` it only sends webhooks.
    """

    async def policy(ctx: qd.Context, order: str, amount: int) -> qd.Verdict:
        await ctx.deps.note_verdict(ctx, order)
        return verdict_on(amount, ctx.deps.release)

    async def look_up(ctx: qd.Context, order: str):
        return ctx.deps.look_up(ctx, order)

    def paying(name, **options):
        async def pay(ctx: qd.Context, order: str, amount: int, purchase_id: str) -> str:
            """Pay the customer."""
            return await ctx.deps.pay(ctx, order, amount)

        pay.__name__ = name
        return qd.write_tool(
            pay, policy=policy, approval_ttl=APPROVAL_TTL, allowances=[ALLOWANCE], **options
        )

    @qd.read_tool
    async def balance(ctx: qd.Context) -> int:
        """Say how much the customer has been paid."""
        return ctx.deps.paid_to(ctx.caller["name"])

    @qd.read_tool
    async def opening_hours() -> str:
        """Say when the shop is open."""
        return "nine to five"

    held = [
        balance,
        paying("refund", asked_for="to get money back", reconcile=look_up),
        paying("credit"),
        paying("voucher", idempotent=True, subject=["purchase_id"], reconcile=look_up),
    ]
    return [*held, opening_hours] if is_upgraded else held


@qd.write_tool(policy=lambda: qd.allow(), allowances=[ALLOWANCE], asked_for=False, subject=False)
def probe(amount: int) -> None:
    """Never runs. It asks for more than the whole allowance, so its item shows what is used."""


@dataclass
class Ticket:
    text: str
    said: str = ""
    credited: str = ""


@functools.cache
def team(topology, is_upgraded):
    held = tools(is_upgraded)
    if topology == "supervisor":
        worker = qd.Agent("worker", "Carry out the task.", tools=held, ask_user=True)
        return qd.Supervisor([worker], name=topology, sign_off=_sign_off, max_turns=20, share=())
    if topology == "graph":
        return _graph(held)
    # A guard has no team, but `Runtime.due` finds its runs by a team of the same name.
    return qd.Agent(topology, "Help the customer.", tools=held, ask_user=True)


async def _sign_off(proposal):
    if proposal.args["amount"] == ODD_AMOUNT:
        return qd.confirm("Is that amount right?")
    return RISK if proposal.args["amount"] in RISKY_AMOUNTS else True


def _graph(held):
    """Two parallel branches: code makes the credits, and an agent does the rest."""
    (credit,) = (tool for tool in held if tool.name == "credit")

    async def pay_credits(run: qd.Run, ticket: Ticket):
        async def pay(part):
            try:
                # A webhook that ends a doubt brings no result.
                return await run.call(credit, **part.args) or receipt(part.order)
            except qd.ToolFailed as failure:
                return failure.outcome

        told = " ".join(str(exchange.output) for exchange in run.history)
        results = []
        for step in steps_of(ticket.text):
            credits = [part for part in step if part.verb == "credit"]
            unpaid = [p for p in credits if p.manner == "insist" or receipt(p.order) not in told]
            results += await run.gather(*map(pay, unpaid))
        return {"credited": " ".join(results)}

    clerk = qd.Agent("clerk", "Help.", tools=[t for t in held if t is not credit], ask_user=True)
    return qd.Graph(
        Ticket,
        name="graph",
        nodes={
            "clerk": Node(clerk, task=lambda ticket: ticket.text, output="said"),
            "credits": pay_credits,
        },
        start=["clerk", "credits"],
        edges={"clerk": qd.END, "credits": qd.END},
        tools=[credit],
        output=lambda ticket: f"{ticket.said} {ticket.credited}",
        many_writers=True,
    )


# The model


@dataclass(frozen=True)
class Part:
    text: str
    verb: str
    order: str = ""
    amount: int = 0
    purchase: str = ""
    manner: str = ""  # `again` or `insist`

    @property
    def args(self):
        return {"order": self.order, "amount": self.amount, "purchase_id": self.purchase}


def steps_of(message):
    plan = message.partition(" ")[2]
    return [[_part(text) for text in step.split(" & ")] for step in plan.split("; ")]


def _part(text):
    words = text.split()
    manner = words.pop(0) if words[0] in ("again", "insist") else ""
    verb, order, amount, purchase = [*words, "", "", ""][:4]
    return Part(text, verb, order, int(amount or 0), purchase, manner)


def task_of(request):
    """The message that a request is about, and the turns since it came."""
    last = max(n for n, message in enumerate(request.messages) if message.role == "user")
    return request.messages[last].text, request.messages[last + 1 :]


def reply_to(request):
    """What the model says. It depends on the request alone."""
    if request.agent == "claims":  # a receipt must be true, however wrong this judge is
        return "yes" if re.search(r"#\d*[0235689]:", request.messages[-1].text) else "no"
    if request.agent == "asked_for":
        return _judgement(*put_to_judge(request))
    task, turns = task_of(request)
    number = task.split()[0]
    earlier = " ".join(message.text for message in request.messages[: -len(turns) - 1])
    made = Counter(gist for turn in turns for each in turn.calls for gist in _gists(each))
    for step in steps_of(task):
        withdrawals = [id for id in _to_withdraw(step, request) if not made[id]]
        if withdrawals:
            return [call("withdraw_request", id=id) for id in withdrawals]
        left = []
        for part in step:
            gist = part.order or part.verb
            if part.verb != "forget" and made[gist]:
                made[gist] -= 1
            elif not _is_needless(part, request, earlier):
                left.append(part)
        if left and request.agent == "supervisor":
            return delegate("worker", f"{number} {' & '.join(part.text for part in left)}")
        if left:
            return [_call_for(part) for part in left]
    results = " ".join(turn.text for turn in turns if turn.role == "tool")
    # A worker that failed gives no receipt, but its report still lists what it changed.
    changes = " ".join(re.findall(r"Changes made: .*", results))
    paid = re.findall(r"receipt (o\d+)", results) + re.findall(r"\bo\d+\b", changes)
    opening = "Report on" if request.agent == "worker" else "Answer to"
    return " ".join([f"{opening} {number}:", *map(receipt, sorted(set(paid)))])


def put_to_judge(request):
    """The tool that the judge is asked about, and the customer's words that it is shown."""
    words, _, question = request.messages[-1].text.rpartition("\n")
    named = re.search(r"making a (\w+) request", question)
    return named[1] if named else "refund", words


def _judgement(tool, words):
    last = words.rpartition("#")[2]
    if "mumble" in last:
        return "Perhaps."
    return asked(tool in words and "forget" not in words and "suppose" not in last)


def _gists(made):
    """What a call has seen to: orders, the ids of withdrawn calls, or `ask`."""
    args = json.loads(made.arguments)
    if made.name == "delegate":
        return [part.order or part.verb for part in steps_of(args["task"])[0]]
    return [args.get("order") or args.get("id") or "ask"]


def _is_needless(part, request, earlier):
    """The model repeats a write only if it was not told that the write was made.

    It heeds a call that its instructions list, whether made or waiting, unless asked again.
    """
    if part.verb not in TOOLS:
        return part.verb != "ask"
    is_for_code = request.agent == "clerk" and part.verb == "credit"
    is_listed = f'"{part.order}"' in request.instructions
    if is_for_code or part.manner == "insist":
        return is_for_code
    return receipt(part.order) in earlier or (is_listed and not part.manner)


def _to_withdraw(step, request):
    """The ids under which the instructions list the waiting calls that this step takes back."""
    if not any(tool.name == "withdraw_request" for tool in request.tools):
        return []
    patterns = [rf'^(\S+): \w+\(.*"{part.order}"' for part in step if part.verb == "forget"]
    return [id for each in patterns for id in re.findall(each, request.instructions, re.MULTILINE)]


def _call_for(part):
    if part.verb == "ask":
        return call("ask_user", question="Shall I go on?")
    return call(part.verb, **part.args)
