"""Drills: the worst that a fooled model can do with a team. `quarterdeck.testing` exports them."""
