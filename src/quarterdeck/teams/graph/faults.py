"""The failures that are a graph's own, which the journal names and comparisons count."""

from quarterdeck.core.errors import StepFailed


class InvalidState(StepFailed):
    """An update that the state refuses, or parallel writes that conflict."""

    fault = "invalid_state"


class TooManyVisits(StepFailed):
    fault = "max_visits"
