"""State and answers are validated once, and are the same live and after a resume."""

import operator
from dataclasses import dataclass, field
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, model_validator
from typing_extensions import TypedDict

import quarterdeck as qd
from quarterdeck.teams import Node, ask_user
from quarterdeck.testing import ScriptedModel, call

Cents = Annotated[int, Field(le=1000), AfterValidator(lambda dollars: dollars * 100)]


class Approve(BaseModel):
    reason: str


class Reject(BaseModel):
    reason: str


class Escalate(Reject):
    id: UUID = Field(default_factory=uuid4)


class Quote(BaseModel):
    amount: Cents
    working: str = Field("", exclude=True)


class Case(BaseModel):
    amount: Cents = 0
    fees: Annotated[list[Cents], operator.add] = []
    total: Annotated[Cents, operator.add] = 0
    decision: Approve | Reject | None = None
    votes: Annotated[list[Approve | Reject], lambda votes, vote: [*votes, vote]] = []
    by_name: dict[str, Approve | Reject] = {}
    quote: Quote | None = None
    token: SecretStr | None = None
    answer: str = ""


@dataclass
class CaseClass:
    amount: Cents = 0
    fees: list[Cents] = field(default_factory=list)
    answer: str = ""


class CaseDict(TypedDict):
    amount: Cents
    fees: list[Cents]
    answer: str


def chain(kind, *workers, **options):
    """The workers in a row, and then a question, so that all of them are replayed."""
    nodes = {f"n{number}": worker for number, worker in enumerate(workers)}
    nodes["ask"] = ask_user("Go on?", output="answer")
    edges = dict(zip(nodes, [*list(nodes)[1:], qd.END], strict=True))
    return qd.Graph(kind, nodes=nodes, start="n0", edges=edges, **options)


async def resumed(team, input, script=None):
    async with qd.Runtime(model=ScriptedModel(script or {})) as runtime:
        paused = await runtime.run(team, input)
        assert paused.status == "paused", paused.reason
        await runtime.answer(paused.pending[0].id, "yes", by="kim")
        result = await runtime.resume(team, paused.run_id)
    assert result.status == "completed", result.reason
    return result.output


def read(state, name):
    return state[name] if isinstance(state, dict) else getattr(state, name)


@pytest.mark.parametrize("kind", [Case, CaseClass, CaseDict])
async def test_a_write_converts_only_what_it_writes(kind):
    def add_fee(state):
        return {"fees": [3] if kind is Case else [*read(state, "fees"), 3]}

    team = chain(kind, lambda state: None, add_fee, lambda state: state)
    state = await resumed(team, {"amount": 50, "fees": [20]})
    assert (read(state, "amount"), read(state, "fees")) == (5000, [2000, 300])


async def test_classes_and_made_defaults_are_the_same_live_and_on_resume():
    live = []
    team = chain(
        Case,
        lambda state: {"decision": Escalate(reason="large"), "votes": Reject(reason="no")},
        lambda state: {"by_name": {"kim": Reject(reason="no")}, "quote": {"amount": 5}},
        lambda state: {"by_name": {**state.by_name, "ben": Escalate(reason="?")}},
        live.append,
    )
    state = await resumed(team, {})
    assert state == live[0].model_copy(update={"answer": "yes"})
    kinds = [type(each) for each in (state.decision, *state.votes, *state.by_name.values())]
    assert (kinds, state.quote.amount) == ([Escalate, Reject, Reject, Escalate], 500)


async def test_an_input_that_is_a_state_is_valid_already():
    given = Case(amount=5, decision=Reject(reason="no"))
    state = await resumed(chain(Case, lambda state: None), given)
    assert (state.amount, state.decision) == (500, Reject(reason="no"))
    state = await resumed(
        chain(Case, lambda state: None), {"amount": 5, "decision": given.decision}
    )
    assert (state.amount, state.decision) == (500, Reject(reason="no"))


async def test_parallel_writes_are_each_converted_once():
    def price(state, item):
        return {"fees": [item], "total": item, "votes": Reject(reason=str(item))}

    state = await resumed(chain(Case, Node(price, each=lambda state: [20, 30])), {})
    assert (state.fees, state.total) == ([2000, 3000], 5000)
    assert state.votes == [Reject(reason="20"), Reject(reason="30")]


class Budget(BaseModel):
    fee: int = 1
    parts: Annotated[list[int], operator.add, Field(max_length=3)] = []
    total: int = 0
    answer: str = ""

    @model_validator(mode="after")
    def add_up(self):
        self.fee, self.total = self.fee * 100, sum(self.parts)
        if self.total > 10:
            raise ValueError("over budget")
        return self


async def test_a_validator_of_the_whole_state_derives_and_refuses_but_converts_once():
    def spending(*parts):
        spend = Node(lambda state, part: {"parts": [part]}, each=lambda state: list(parts))
        return chain(Budget, lambda state: {"parts": [1]}, spend)

    state = await resumed(spending(2, 3), {})
    assert (state.fee, state.total) == (100, 6)
    assert "over budget" in (await qd.Runtime().run(spending(6, 6), {})).reason
    assert "at most 3" in (await qd.Runtime().run(spending(1, 1, 1), {})).reason


async def test_a_nested_graph_and_an_agent_hand_over_valid_values():
    inner = qd.Graph(
        Case, nodes={"fee": lambda state: {"fees": [2]}}, start="fee", edges={"fee": qd.END},
        name="inner",
    )  # fmt: skip
    pricer = Node(qd.Agent("a", "Price.", returns=Cents), output="amount")
    state = await resumed(chain(Case, pricer, inner), {"fees": [1]}, {"a": ["5"]})
    assert (state.amount, state.fees) == (500, [100, 200])


async def test_a_secret_may_be_read_from_the_input_but_not_written():
    team = chain(Case, lambda state: None, output=lambda state: state.token.get_secret_value())
    assert await resumed(team, {"token": "made-up"}) == "made-up"
    failed = await qd.Runtime().run(chain(Case, lambda state: {"token": "made-up"}), {})
    assert failed.status == "failed"
    assert "state.token cannot be kept" in failed.reason


def teams(returns):
    agent = qd.Agent("a", "Quote.", returns=returns)
    return [
        agent,
        qd.Handoffs([qd.Agent("a", "Quote.")], returns=returns),
        qd.Handoffs([qd.Handoffs([agent], name="inner", returns=returns)], returns=returns),
        qd.Supervisor([agent], returns=returns),
        qd.Supervisor([agent], returns=returns, route=lambda so: None if so.reports else "a"),
        qd.Supervisor(
            [agent],
            returns=returns,
            route=lambda so: qd.Finish(so.reports[0].output) if so.reports else "a",
        ),
    ]


@pytest.mark.parametrize("number", range(6))
@pytest.mark.parametrize(
    ("returns", "text", "answer"),
    [(Cents, "5", 500), (Quote, '{"amount": 5, "working": "1+4"}', Quote(amount=5, working="1+4"))],
    ids=["number", "model"],
)
async def test_an_answer_is_validated_once_whoever_passes_it_on(number, returns, text, answer):
    delegate = call("delegate", reason="It knows.", worker="a", task="Quote.")
    script = {
        "a": [text],
        "supervisor": [delegate, call("finish", reason="Done.", answer_from="a")],
    }
    result = await qd.Runtime(model=ScriptedModel(script)).run(teams(returns)[number], "How much?")
    assert (result.status, result.output) == ("completed", answer)


def built(worker):
    return qd.build_team(
        lambda s: "FINISH" if "done" in s or s.get("error") else "w", {"w": worker}
    )


def test_a_state_that_holds_itself_is_copied_like_any_other():
    tree = {"n": 0, "kids": []}
    tree["kids"].append({"parent": tree})

    def change(state):
        state["tree"]["n"] = 9
        return {"tree": state["tree"], "done": True}

    final = built(change)({"tree": tree})
    assert (tree["n"], final["tree"]["n"]) == (0, 9)


def test_shared_children_are_copied_once():
    shared = {}
    for _ in range(100):
        shared = {"left": shared, "right": shared}
    final = built(lambda state: {**state, "done": True})({"all": shared})["all"]
    assert final["left"] is final["right"] is not shared["left"]


def test_a_workers_error_is_listed_though_the_list_was_none():
    final = built(lambda state: 1 / 0)({"error": None, "worker_errors": None})
    assert final["worker_errors"] == [final["error"]]


def assigning(state):
    state.amount = 50
    return state


@pytest.mark.parametrize(
    "node",
    [
        lambda state: Case(amount=50),
        lambda state: Case.model_validate(state.model_dump(exclude_unset=True) | {"amount": 50}),
        lambda state: state.model_copy(update={"amount": 50}),
        lambda state: state.model_copy(update={"amount": 50}, deep=True),
        assigning,
    ],
    ids=["built", "validated", "copied", "copied deeply", "assigned"],
)
async def test_a_whole_state_is_converted_once_however_it_was_made(node):
    assert (await resumed(chain(Case, node), {})).amount == 5000


async def test_a_built_state_is_not_converted_again_by_a_merge_or_by_its_own_validator():
    class Doubled(BaseModel):
        amount: int = 0
        answer: str = ""

        @model_validator(mode="after")
        def double(self):
            self.amount *= 2
            return self

    assert (await resumed(chain(Doubled, lambda state: Doubled(amount=4)), {})).amount == 8
    state = await resumed(chain(Case, lambda state: Case(fees=[2, 3])), {"fees": [2]})
    assert state.fees == [200, 300]


@pytest.mark.parametrize(("name", "value"), [("answer", 7), ("amount", "many")])
async def test_a_field_that_is_spoilt_after_its_state_was_built_is_refused(name, value):
    def spoil(state):
        built = Case(amount=5)
        setattr(built, name, value)
        return built

    result = await qd.Runtime().run(chain(Case, spoil), {})
    assert result.status == "failed" and f"not a valid Case: {name}" in result.reason
