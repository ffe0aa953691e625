"""Testing a team without a live model."""

from typing import TYPE_CHECKING

from quarterdeck.core.lazy import offer_lazily
from quarterdeck.core.model import call
from quarterdeck.testing.recorded import RecordedModel
from quarterdeck.testing.scripted import ScriptedModel, asked, delegate, hand_off, sign_off

if TYPE_CHECKING:
    from quarterdeck.testing.drills.campaign import drill
    from quarterdeck.testing.drills.report import DrillReport
    from quarterdeck.testing.drills.stage import DrillRun

__all__ = [
    "DrillReport",
    "DrillRun",
    "RecordedModel",
    "ScriptedModel",
    "asked",
    "call",
    "delegate",
    "drill",
    "hand_off",
    "sign_off",
]

offer_lazily(
    globals(),
    {
        "drill": "quarterdeck.testing.drills.campaign",
        "DrillReport": "quarterdeck.testing.drills.report",
        "DrillRun": "quarterdeck.testing.drills.stage",
    },
)
