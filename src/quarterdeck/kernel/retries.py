"""The one retry layer: each model in turn, and each up to `retries` more times."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Sequence

from quarterdeck.core.errors import ModelError, QuarterdeckError, describe
from quarterdeck.core.model import Model
from quarterdeck.core.results import Status
from quarterdeck.kernel.execution import Execution


class Unanswered(QuarterdeckError):
    """Every try of every model failed. `limit` is set if one more would have passed it."""

    def __init__(self, reason: str, limit: str | None, errors: Sequence[ModelError]) -> None:
        super().__init__(reason)
        self.errors = errors
        self.limit, self.status = limit, Status.BUDGET_EXHAUSTED if limit else Status.FAILED


class Retries:
    """What is left to try for one call, whose first model has failed."""

    def __init__(self, ex: Execution, agent: str, models: Sequence[Model]) -> None:
        self._ex, self._agent, self._models = ex, agent, list(models)
        self._retried = 0
        self._errors: list[ModelError] = []
        self._failures: list[str] = []
        self._limit: str | None = None

    async def after(self, error: ModelError) -> Model:
        """The model to try next, once it is time to. Raises `Unanswered` if there is none."""
        ex, model = self._ex, self._models[0]
        self._errors.append(error)
        failure = f"{model.name}: {describe(error)}"
        if error.retryable and self._retried < ex.services.retries:
            if (wait := error.retry_after) is None:
                wait = min(0.5 * 2**self._retried, 20) * random.uniform(0.5, 1)
            if ex.ends_at is None or ex.loop.time() + wait < ex.ends_at:
                self._retried += 1
                await ex.journal.commit()
                await asyncio.sleep(wait)
                return model
            failure += f" (waiting {wait:.0f} s to retry would pass the deadline)"
            self._limit = "deadline"
        self._failures.append(failure)
        self._models, self._retried = self._models[1:], 0
        if self._models:
            return self._models[0]
        reason = f"The model call of '{self._agent}' failed. {'; '.join(self._failures)}"
        raise Unanswered(reason, self._limit, self._errors)
