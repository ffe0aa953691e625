"""Testing a team without a live model."""

from importlib import import_module
from typing import TYPE_CHECKING

from quarterdeck.core.model import call
from quarterdeck.testing.recorded import RecordedModel
from quarterdeck.testing.scripted import ScriptedModel, delegate, hand_off, sign_off

if TYPE_CHECKING:
    from quarterdeck.testing.drills.campaign import drill
    from quarterdeck.testing.drills.report import DrillReport
    from quarterdeck.testing.drills.stage import DrillRun

__all__ = [
    "DrillReport",
    "DrillRun",
    "RecordedModel",
    "ScriptedModel",
    "call",
    "delegate",
    "drill",
    "hand_off",
    "sign_off",
]

_ON_FIRST_USE = {"drill": "campaign", "DrillReport": "report", "DrillRun": "stage"}


def __getattr__(name: str) -> object:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.drills.{_ON_FIRST_USE[name]}"), name)
