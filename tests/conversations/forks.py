"""The operation that forks a conversation, which must change nothing and pay nothing."""

import itertools

import quarterdeck as qd
from quarterdeck import testing
from tests.conversations import checks
from tests.conversations.books import require
from tests.conversations.operations import SKIPPED, operation

_STEPS_BETWEEN = 40


def schedule():
    """For each drawn step, a fork to follow it or None. Forks change nothing, so take no draws."""
    for share in itertools.cycle((0.8, 0, 0.5, 1, 0.3)):
        yield from [None] * _STEPS_BETWEEN
        yield "fork", {"share": share}


class Bystander:
    """A fork's `deps`. The policy works, and whatever else is asked of it would reach the bank."""

    def __init__(self, release):
        self.release = release
        self.asked = []

    async def note_verdict(self, *_):
        pass

    def __getattr__(self, name):
        self.asked.append(name)
        raise AttributeError(name)


@operation(0)
async def fork(world, conversation, share=0):
    """At the event that is this share of the way through its journal."""
    if conversation.is_guarded:
        return SKIPPED

    async def seen():
        return await checks.view_of(world, conversation), await world.runtime.writes()

    before = await seen()
    at = max(round(share * len(before[0]["journal"])), 1)
    bystander = Bystander(world.books.release)
    beside = qd.Runtime(world.runtime.store, model=world.process.script, deps=bystander)
    await testing.fork(world.team(conversation), beside, conversation.id, at=at)
    require(not bystander.asked, "a fork reached the bank", bystander.asked)
    require(before == await seen(), "a fork changed the store", at)
    return None
