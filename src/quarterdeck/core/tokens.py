"""What a model call used. A reply has it, and so may a failure."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tokens:
    """Usage of one call. `input` includes the `cached` and `cache_written` tokens."""

    input: int
    output: int
    cached: int = 0
    cache_written: int = 0
