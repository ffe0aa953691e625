"""One store, the process that has it open, the bank, and the conversations that go on in them."""

import asyncio
import contextlib
import re
import time
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import quarterdeck as qd
from quarterdeck.models import Price
from quarterdeck.testing import ScriptedModel
from tests.conversations import desk, receipts
from tests.conversations.books import Books, Fault, Judgement, Payment, require

_LEASE_SECONDS = 600
_SECONDS_IN_THE_BANK = 0.004  # in a race, so that the other ticket has time to come in


@dataclass
class Attempt:
    """One call of the runtime, or several that race: what is to go wrong, and what each run did.

    `mishap` is one of these, or None:

        crash N               the process dies at its Nth event or step inside the bank
        crash after KIND N    it dies at its Nth event of that kind
        outage N              its Nth model call fails
        lost N                the bank makes its Nth payment, and the connection is lost
        unreached N           the connection is lost before the bank makes that payment
        refused N             the bank says that it did not make it
        export N              the store is exported while that payment is under way
    """

    mishap: str | None = None
    is_race: bool = False
    chances: Counter = field(default_factory=Counter)
    paid: dict = field(default_factory=lambda: defaultdict(list))
    answers: dict = field(default_factory=lambda: defaultdict(list))

    def strikes(self, kind):
        self.chances[kind] += 1
        return self.mishap == f"{kind} {self.chances[kind]}"


class Process:
    """A runtime, with the model and the `deps` that it was given.

    A dead process is left to run to its end, cut off from the bank and the books. What it stores
    meanwhile is undone by its `snapshot`.
    """

    name = "planner"
    price = Price(input=1, output=2)

    def __init__(self, world):
        self._world = world
        self._script = ScriptedModel(dict.fromkeys(_AGENTS, desk.reply_to), keep_requests=False)
        self._being_paid = Counter()  # by purchase
        self.snapshot = None
        self.runtime = qd.Runtime(
            world.storage.url,
            model=self,
            deps=self,
            retries=0,
            limits=qd.Limits(cost_guard=None),
            lease=_LEASE_SECONDS,
            observers=[self._observe],
        )

    @property
    def is_dead(self):
        return self.snapshot is not None

    @property
    def release(self):
        return self._world.books.release

    async def complete(self, request):
        reply = await self._script.complete(request)
        if self.is_dead:
            return reply
        world = self._world
        conversation = world.books.conversations[request.run_id]
        # A message that fails has taken nothing back, so those that would are spared.
        if "forget" not in desk.task_of(request)[0] and world.attempt.strikes("outage"):
            world.count("model outage")
            conversation.tokens = None
            for order in conversation.orders.values():
                order.may_go_unpaid = True
            raise qd.errors.ModelError("the provider is down")
        if conversation.tokens is not None:
            conversation.tokens += reply.tokens.input + reply.tokens.output
        if reply.text.startswith("Answer") and request.agent == conversation.topology:
            world.attempt.answers[conversation.id].append(reply.text)
        if request.agent == "asked_for":
            tool, words = desk.put_to_judge(request)
            last = max(map(int, re.findall(r"#(\d+)", words)), default=-1)
            conversation.judgements.append(Judgement(tool, last, reply.text == "yes"))
        return reply

    def note_verdict(self, ctx, order_id):
        if not self.is_dead:
            books = self._world.books
            order = books.conversations[ctx.run_id].orders[order_id]
            order.payments_seen = books.payments_for(order.purchase)

    def paid_to(self, customer):
        return self._world.books.paid_to(customer)

    async def pay(self, ctx, order_id, amount):
        """The bank. It ignores a key that it has seen only for the idempotent tool."""
        self._may_die("inside the bank, before paying")
        if self.is_dead:
            return "never stored"
        world = self._world
        conversation = world.books.conversations[ctx.run_id]
        order = conversation.orders[order_id]
        try:
            require(not self._being_paid[order.purchase], "paid out of turn", order.id)
            world.books.check_payment(order, ctx.tool, amount, ctx.idempotency_key)
        except Fault as fault:  # raised here, it would only put the write in doubt
            conversation.fault = conversation.fault or fault
        self._being_paid[order.purchase] += 1
        try:
            return await self._transfer(ctx, order, amount)
        finally:
            self._being_paid[order.purchase] -= 1

    async def _transfer(self, ctx, order, amount):
        world, attempt = self._world, self._world.attempt
        was_in_doubt = order.is_in_doubt
        order.is_in_doubt = True
        if attempt.is_race:
            await asyncio.sleep(_SECONDS_IN_THE_BANK)
            if self.is_dead:
                return "never stored"
        if attempt.strikes("export"):
            await self.runtime.export_runs(world.early_export)
        if not order.payment and attempt.strikes("refused"):
            order.may_go_unpaid = True
            order.is_in_doubt = was_in_doubt
            raise qd.NotDone("the bank refused")
        if attempt.strikes("unreached"):
            raise ConnectionError("no answer from the bank")
        if not order.payment:
            order.payment = Payment(ctx.idempotency_key, amount, ctx.approvers, time.time())
            world.count_payment(order)
        self._may_die("inside the bank, after paying")
        if attempt.strikes("lost"):
            raise ConnectionError("no answer from the bank")
        order.is_in_doubt = self.is_dead
        attempt.paid[ctx.run_id].append(order.id)
        return desk.receipt(order.id)

    def _observe(self, event):
        if not self.is_dead:
            world = self._world
            world.count_event(event)
            if event.kind == "claimed" and "receipt" in event.data:
                world.count("receipt")
                conversation = world.books.conversations[event.run_id]
                with world.blaming(conversation):
                    receipts.check_receipt(world.books, conversation, event.data["receipt"])
        self._may_die(f"after {event.kind}")

    def _may_die(self, where):
        world = self._world
        can_die = world.storage.outlives_its_process and not self.is_dead
        if can_die and (world.attempt.strikes("crash") or world.attempt.strikes(f"crash {where}")):
            self.snapshot = world.storage.snapshot()
            world.count(f"crash {where}")


_AGENTS = ("agent", "supervisor", "worker", "clerk", "asked_for", "claims")


class World:
    """`current` is the conversation that operations act on. The others wait in the store."""

    def __init__(self, storage, counts):
        storage.empty()
        storage.set_clock(0)
        self.storage = storage
        self.counts = counts
        self.books = Books()
        self.process = Process(self)
        self.attempt = Attempt()
        self.current = None
        self.is_upgraded = False
        self.erasures = 0
        self.early_export = storage.folder / "early.jsonl"

    @property
    def runtime(self):
        return self.process.runtime

    @property
    def conversations(self):
        """Those that the store should have, and in which no fault has been found."""
        everyone = self.books.conversations.values()
        return [each for each in everyone if each.status and not (each.is_removed or each.fault)]

    def team(self, conversation):
        return desk.team(conversation.topology, self.is_upgraded)

    def guard(self, conversation):
        tools = desk.tools(self.is_upgraded)
        return self.runtime.guard(tools, run_id=conversation.id, caller=conversation.caller)

    @contextlib.contextmanager
    def blaming(self, conversation):
        """Put a fault or an error down to this conversation, which is then played no further."""
        try:
            yield
        except Fault as fault:
            conversation.fault = conversation.fault or fault
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            fault = Fault(f"{type(error).__name__} from {place}", error)
            fault.__cause__ = error
            conversation.fault = conversation.fault or fault

    def pass_time(self, seconds):
        self.storage.set_clock(self.storage.seconds_ahead + seconds)

    async def restart(self, *, empty=False):
        await self.runtime.aclose()
        if self.process.is_dead:
            self.storage.restore(self.process.snapshot)
            self.pass_time(_LEASE_SECONDS + 1)
        if empty:
            self.storage.empty()
        self.process = Process(self)

    async def work(self, conversation, doing, mishap):
        """Await `doing` under a mishap. Gives its value and the attempt, or None after a crash."""
        return await self._attempt(Attempt(mishap), [conversation], doing)

    async def race(self, doings, mishap):
        """Like `work`, for several conversations at once. Each one's value may be its error."""
        racing = asyncio.gather(*doings.values(), return_exceptions=True)
        return await self._attempt(Attempt(mishap, is_race=True), list(doings), racing)

    async def _attempt(self, attempt, conversations, doing):
        self.attempt = attempt
        try:
            value = await doing
        finally:
            self.attempt = Attempt()
            has_died = self.process.is_dead
            if has_died:
                await self.restart()
                for conversation in conversations:
                    await self._recover(conversation)
        return None if has_died else (value, attempt)

    async def _recover(self, conversation):
        conversation.tokens = None
        for entry in await self.runtime.writes(run_id=conversation.id, tool="voucher"):
            conversation.orders[entry.args["order"]].begun.add(entry.idempotency_key)

    # Counts, which show that the rare cases are reached.

    def count(self, what):
        self.counts[what] += 1

    def count_payment(self, order):
        self.count(f"payment on {order.conversation.topology}")
        precedents = self.books.precedents_of(order)
        elsewhere = [o.conversation for o in precedents if o.conversation is not order.conversation]
        rejected_in = {no.run_id for no in self.books.rejections_before(order)}
        cases = {
            "after another in its conversation": len(precedents) > len(elsewhere),
            "after one in another conversation": elsewhere,
            "after one in a removed conversation": any(each.is_removed for each in elsewhere),
            "beside a write in doubt": any(each.is_in_doubt for each in precedents),
            "after a rejection in its conversation": order.conversation.id in rejected_in,
            "after a rejection in another conversation": rejected_in - {order.conversation.id},
            "of a negative amount": order.payment.amount < 0,
            "in a race": self.attempt.is_race,
            "of an edited call": order.payment.amount != order.amount,
            "of a repeated request": order.is_repeated,
            "with several approvers": len(order.payment.approvers) > 1,
            "over the allowance": any(each.item.allowances for each in order.consents),
        }
        for case, applies in cases.items():
            if applies:
                self.count(f"payment {case}")

    def count_event(self, event):
        if event.kind == "tool_result":
            self.count(f"result {event.data['outcome']}")
        elif event.kind == "pending":
            self.count(f"item {event.data['kind']} {event.data.get('cause', '')}".strip())
        elif event.kind == "asked" and not event.data["yes"]:
            self.count("judge failed" if "error" in event.data else "judge said no")
        elif event.kind == "withdrawal":
            self.count("withdrawn by " + ("code" if event.data["by"] == "customer" else "an agent"))
        elif event.kind == "frozen":
            self.count("write held by a freeze")
        elif event.kind == "resumed" and "turn" in event.data:
            self.count("message taken up after a later one")
