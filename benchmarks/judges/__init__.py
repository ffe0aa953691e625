"""How well a small model does as each judge: whether a write was asked for, and was claimed.

A model wrote and labelled the sets in `cases/`, all of them before any was run. Three wordings of
each question were compared on the development sets. The held-out sets, whose tools are other ones,
were then run once, through the product's own questions.
"""
