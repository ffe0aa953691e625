"""Testing a team without a live model."""

from typing import TYPE_CHECKING

from quarterdeck.core.lazy import offer_lazily
from quarterdeck.core.model import call
from quarterdeck.testing.recorded import RecordedModel
from quarterdeck.testing.scripted import ScriptedModel, asked, delegate, hand_off, sign_off

if TYPE_CHECKING:
    from quarterdeck.testing.backtests.calls import BacktestCall
    from quarterdeck.testing.backtests.report import BacktestReport
    from quarterdeck.testing.backtests.running import backtest
    from quarterdeck.testing.drills.campaign import drill
    from quarterdeck.testing.drills.report import DrillReport
    from quarterdeck.testing.drills.stage import DrillRun
    from quarterdeck.testing.forks.running import ForkResult, fork

__all__ = [
    "BacktestCall",
    "BacktestReport",
    "DrillReport",
    "DrillRun",
    "ForkResult",
    "RecordedModel",
    "ScriptedModel",
    "asked",
    "backtest",
    "call",
    "delegate",
    "drill",
    "fork",
    "hand_off",
    "sign_off",
]

offer_lazily(
    globals(),
    {
        "backtest": "quarterdeck.testing.backtests.running",
        "BacktestCall": "quarterdeck.testing.backtests.calls",
        "BacktestReport": "quarterdeck.testing.backtests.report",
        "drill": "quarterdeck.testing.drills.campaign",
        "DrillReport": "quarterdeck.testing.drills.report",
        "DrillRun": "quarterdeck.testing.drills.stage",
        "fork": "quarterdeck.testing.forks.running",
        "ForkResult": "quarterdeck.testing.forks.running",
    },
)
