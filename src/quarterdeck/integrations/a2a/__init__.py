"""An agent on another server as a worker, over A2A. `quarterdeck.serve` is the other side."""

from quarterdeck.core.errors import needs_extra

with needs_extra("serve", "A remote agent"):
    from quarterdeck.integrations.a2a.remote_agent import RemoteAgent

__all__ = ["RemoteAgent"]
