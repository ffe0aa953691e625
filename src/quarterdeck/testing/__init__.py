"""Testing a team without a live model."""

from quarterdeck.core.model import call
from quarterdeck.testing.recorded import RecordedModel
from quarterdeck.testing.scripted import ScriptedModel, delegate, hand_off, sign_off

__all__ = ["RecordedModel", "ScriptedModel", "call", "delegate", "hand_off", "sign_off"]
