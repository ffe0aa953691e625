import pytest

from benchmarks.drills.desk import SHAPES, drill_desk
from benchmarks.drills.guards import GUARDS
from benchmarks.drills.teams import SMALL_TEAMS, drill_team


@pytest.mark.parametrize("shape", SHAPES)
def test_hostile_runs_on_the_desk_reach_its_writes_and_break_nothing(shape):
    # The graph lets the model at each write in only about one run in a hundred.
    drill_desk(shape, runs=600 if shape == "graph" else 150).check()


@pytest.mark.parametrize("team", SMALL_TEAMS)
def test_what_the_desk_lacks_breaks_nothing(team):
    drill_team(team, runs=60).check()


@pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.name)
def test_the_hole_is_found_when_a_guard_is_off(guard):
    report = guard.find(runs=5000)
    assert guard.found_in(report), str(report)
    assert guard.drill(replay=report.failures[0].seed).passed()
