"""Constraints and weights as the command line gives them."""

from __future__ import annotations

from pydantic import ValidationError

from quarterdeck.compare.manifest import Constraints, Manifest, Weights
from quarterdeck.core.errors import UsageError


def constraints_with(manifest: Manifest | None, **changes: float | None) -> Constraints:
    """The manifest's constraints, or the defaults, with each change that is not None."""
    planned = manifest.constraints.model_dump() if manifest else {}
    given = {name: value for name, value in changes.items() if value is not None}
    try:
        return Constraints.model_validate(planned | given)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{first['loc'][0]} is {first['input']}. {first['msg']}.") from None


def parse_weights(text: str) -> Weights:
    parts = [part.partition("=") for part in text.split(",")]
    try:
        return Weights.model_validate({name.strip(): value for name, _, value in parts})
    except ValidationError:
        raise UsageError(
            f"The weights {text!r} cannot be read. Write them like success=1,cost=2,latency=0.01, "
            "none below 0."
        ) from None
