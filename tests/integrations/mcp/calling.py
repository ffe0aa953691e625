"""One call of a tool, through a runtime."""

import quarterdeck as qd


class Calling:
    """A team that makes one call, with its input as the arguments."""

    name, agents = "calling", ()

    def __init__(self, tool):
        self.tools = [tool]

    async def lead(self, run, input):
        return await run.call(self.tools[0], **input)


async def once(tool, caller=None, **args):
    async with qd.Runtime("memory://") as runtime:
        return await runtime.run(Calling(tool), args, caller=caller)


def allowed():
    return qd.allow()
