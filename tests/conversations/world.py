"""One store, the process that has it open, the bank, and the conversations that go on in them."""

import asyncio
import contextlib
import re
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import quarterdeck as qd
from quarterdeck.models import Price
from quarterdeck.serve.gateway.calls import Gateway, Request
from quarterdeck.serve.tokens import Token
from quarterdeck.testing import ScriptedModel
from tests.conversations import desk, receipts
from tests.conversations.books import Books, Fault, Judgement, require
from tests.conversations.payments import MADE, Payment

_CLIENT = Token("shop", ("call",), any_caller=True)
_LEASE_SECONDS = 600
_SECONDS_IN_THE_BANK = 0.004  # in a race, so that the other ticket has time to come in


@dataclass
class Attempt:
    """One call of the runtime, or several that race: what is to go wrong, and what each run did.

    `mishap` is None, or any of these, joined by ` + `:

        crash N               the process dies at its Nth event or step inside the bank
        crash after KIND N    it dies at its Nth event of that kind
        outage N              its Nth model call fails
        lost N                the bank makes its Nth payment, and the connection is lost
        unreached N           the connection is lost before the bank makes that payment
        refused N             the bank says that it did not make it
        export N              the store is exported while that payment is under way
        pending               the bank only accepts each payment
        early paid            its webhook comes before the tool has returned; or `early failed`
        word in the policy    an order's last webhook comes while its policy is asked
        answers               a look-up is told the truth, where otherwise it raises
        lags                  the same, but the bank lists no payment that it has not spoken of
        babbles               a look-up returns nonsense
    """

    mishap: str | None = None
    is_race: bool = False
    chances: Counter = field(default_factory=Counter)
    paid: dict = field(default_factory=lambda: defaultdict(list))
    answers: dict = field(default_factory=lambda: defaultdict(list))
    touched: set = field(default_factory=set)  # the payments that were tried or looked up

    def has(self, mishap):
        return mishap in (self.mishap or "").split(" + ")

    def strikes(self, kind):
        self.chances[kind] += 1
        return self.has(f"{kind} {self.chances[kind]}")


class Process:
    """A runtime, with the model and the `deps` that it was given.

    A dead process is left to run to its end, cut off from the bank and the books. What it stores
    meanwhile is undone by its `snapshot`.
    """

    name = "planner"
    price = Price(input=1, output=2)

    def __init__(self, world):
        self._world = world
        self.script = ScriptedModel(dict.fromkeys(_AGENTS, desk.reply_to), keep_requests=False)
        self._being_paid = Counter()  # by purchase
        self.snapshot = None
        self.version = f"v{world.deploys}"
        self.runtime = qd.Runtime(
            world.storage.url,
            model=self,
            deps=self,
            version=self.version,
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
        reply = await self.script.complete(request)
        if self.is_dead:
            return reply
        world = self._world
        conversation = world.books.conversations[request.run_id]
        if request.agent not in ("asked_for", "claims"):
            with world.blaming(conversation):
                receipts.check_briefing(conversation, request.instructions, world.attempt.touched)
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

    async def note_verdict(self, ctx, order_id):
        if not self.is_dead:
            books = self._world.books
            order = books.conversations[ctx.run_id].orders[order_id]
            order.payments_seen = books.payments_for(order.purchase)
            with self._world.blaming(order.conversation):
                receipts.check_writes(order, ctx.writes, self._world.attempt.touched)
            if self._world.attempt.has("word in the policy"):
                await self._send_last_word(order)

    async def _send_last_word(self, order):
        for payment in order.payments.values():
            for notice in payment.unsent()[-1:]:
                self._world.count("webhook just before a retry")
                self._world.attempt.touched.add(payment)
                await self._world.send_notice(order, payment, notice)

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
        key = ctx.idempotency_key
        is_new = key not in order.payments and key not in order.begun
        payment = order.payments.setdefault(key, Payment(key, amount))
        follows_no_doubt = is_new or payment.told == "not_done"
        payment.begin_try(amount, ctx.approvers)
        attempt.touched.add(payment)
        if attempt.is_race:
            await asyncio.sleep(_SECONDS_IN_THE_BANK)
            if self.is_dead:
                return "never stored"
        if attempt.strikes("export"):
            await self.runtime.export_runs(world.early_export)
        is_known = payment.stands or (payment.state and ctx.tool == "voucher")
        if not payment.stands and (is_known or attempt.strikes("refused")):
            order.may_go_unpaid = True
            if follows_no_doubt:
                payment.told = "not_done"
            raise qd.NotDone("the bank refused")
        if attempt.strikes("unreached"):
            raise ConnectionError("no answer from the bank")
        if not is_known:
            payment.make(is_pending=attempt.has("pending"))
            world.count_payment(order)
            await self._send_early_word(order, payment)
        self._may_die("inside the bank, after paying")
        if attempt.strikes("lost"):
            raise ConnectionError("no answer from the bank")
        if not self.is_dead:
            # To a retry, the bank repeats its first answer.
            payment.told = "accepted" if payment.was_accepted else "ok"
            payment.has_returned = True
            payment.owed = "failed_write" if payment.known == "not_done" else None
        if payment.stands:
            attempt.paid[ctx.run_id].append(order.id)
        receipt = desk.receipt(order.id)
        return qd.Accepted(receipt) if payment.was_accepted else receipt

    async def _send_early_word(self, order, payment):
        world = self._world
        if world.attempt.has("early failed"):
            payment.become("not_done")
            order.may_go_unpaid = True
        elif not world.attempt.has("early paid"):
            return
        elif payment.state == "accepted":
            payment.become("ok")
        world.count("webhook before the tool returned")
        payment.is_unweighed = True
        await world.send_notice(order, payment, payment.notices[-1])

    def look_up(self, ctx, order_id):
        """What the bank says to a tool's `reconcile=`."""
        self._may_die("inside the bank, when asked")
        world, attempt = self._world, self._world.attempt
        if attempt.has("babbles"):
            world.count("look-up that gave nonsense")
            return None
        if self.is_dead or not (attempt.has("answers") or attempt.has("lags")):
            raise ConnectionError("no answer from the bank")
        conversation = world.books.conversations[ctx.run_id]
        order = conversation.orders[order_id]
        key = ctx.idempotency_key
        payment = order.payments.setdefault(key, Payment(key, order.amount))
        attempt.touched.add(payment)
        conversation.has_news = True
        is_doubted = payment.known in ("in_doubt", "unlisted")
        if is_doubted and (attempt.has("lags") or not payment.stands):
            world.count("look-up that missed a payment" if payment.stands else "look-up said no")
            payment.learn(told="unlisted")
            order.may_go_unpaid = True
        elif payment.state == "accepted":
            payment.learn(told="accepted")
        else:
            world.count(f"look-up said {payment.state} after {payment.known}")
            payment.become(payment.state)  # the answer is as good as a webhook of this moment
            payment.learn(heard=payment.notices[-1].number)
        if payment.known not in MADE:
            raise qd.NotDone("the bank did not pay it")
        receipt = desk.receipt(order.id)
        return qd.Accepted(receipt) if payment.state == "accepted" else receipt

    def _observe(self, event):
        if not self.is_dead:
            world = self._world
            world.count_event(event)
            if event.kind == "intent":
                world.books.versions[event.data["idempotency_key"]] = self.version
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
        self.deploys = 0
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

    def payments(self):
        """Each with its order, in removed conversations too."""
        everyone = self.books.conversations.values()
        return [found for each in everyone if not each.fault for found in each.payments]

    def payment_of(self, order, item):
        """The bank may never have heard of the write that is in doubt."""
        key = item.idempotency_key
        return order.payments.setdefault(key, Payment(key, item.args["amount"]))

    async def send_notice(self, order, payment, notice):
        notice.was_sent = True
        payment.learn(heard=notice.number)
        order.conversation.has_news = True
        return await self.runtime.settle(
            payment.key, happened=notice.happened, by="bank", reason="so it is", at=notice.at
        )

    def team(self, conversation):
        return desk.team(conversation.topology, self.is_upgraded)

    @property
    def gateway(self):
        """Its scheduler is not started. The operation `serve` does what that would do."""
        return Gateway(desk.tools(self.is_upgraded), self.runtime, max_running=1, max_queued=1)

    async def call_over_mcp(self, conversation, part):
        gateway, process = self.gateway, self.process
        # The key keeps two tickets' equal calls apart, since the books have them as two orders.
        request = Request(
            token=_CLIENT,
            tool=gateway.team.held[part.verb],
            args=part.args,
            caller=conversation.caller,
            conversation=conversation.id,
            key=conversation.id,
        )
        standing = await gateway.call(request)
        await gateway.note_fetched(standing)
        if standing.is_joined and not process.is_dead:
            self.count("call joined at the gateway")
        return standing.outcome

    def guard(self, conversation):
        if conversation.topology == "gateway":
            return self.gateway.guard(_CLIENT, conversation.id, conversation.caller)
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
                version = self.process.version
                await self.restart()
                for conversation in conversations:
                    await self._recover(conversation, version)
            else:
                for payment in attempt.touched:
                    payment.is_unweighed = False
        return None if has_died else (value, attempt)

    async def _recover(self, conversation, version):
        conversation.tokens = None
        for entry in await self.runtime.writes(run_id=conversation.id):
            order = conversation.orders[entry.args["order"]]
            if entry.tool == "voucher":
                order.begun.add(entry.idempotency_key)
            payment = order.payments.get(entry.idempotency_key)
            if entry.outcome == "running" and entry.version == version:  # it died before it told us
                self.books.versions[entry.id] = version
            if payment and entry.outcome in ("running", "in_doubt"):
                payment.forget()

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
