"""Serving a team: the HTTP API, its tokens, and the console."""

from quarterdeck.core.errors import needs_extra

with needs_extra("serve", "Serving a team"):
    from quarterdeck.serve.app import create_app, mount
    from quarterdeck.serve.tokens import Tokens
    from quarterdeck.serve.webhook import Webhook

__all__ = ["Tokens", "Webhook", "create_app", "mount"]
