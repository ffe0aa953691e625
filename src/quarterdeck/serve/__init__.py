"""Serving a team: the HTTP API, its tokens, and the console."""

from quarterdeck.core.errors import needs_extra

with needs_extra("serve", "Serving a team"):
    from quarterdeck.serve.app import create_app, mount
    from quarterdeck.serve.oidc import OIDC, Grant
    from quarterdeck.serve.tokens import Token, Tokens
    from quarterdeck.serve.webhook import Webhook

__all__ = ["OIDC", "Grant", "Token", "Tokens", "Webhook", "create_app", "mount"]
