"""A small shop, and one conversation as each framework records it."""

import json

import quarterdeck as qd


def never(**_):
    raise AssertionError("a backtest ran a tool's body")


@qd.read_tool
def find_order(order_id: str) -> dict:
    never()


def refund_tool(policy=lambda: qd.allow(), **options):
    @qd.write_tool(policy=policy, **options)
    def refund(order_id: str, amount: int) -> str:
        never()

    return refund


def user(text, **more):
    return {"role": "user", "content": text, **more}


def asks(*calls, **more):
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for id, name, args in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": made, **more}


def answers(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def refunds(amount, order_id="A1", result="done", **more):
    call = "c", "refund", {"order_id": order_id, "amount": amount}
    return [asks(call, **more), answers("c", result)]


def apart(*amounts):
    """Refunds of as many orders, so that none repeats another."""
    return [message for amount in amounts for message in refunds(amount, f"A{amount}")]


def chat(id, *parts, **more):
    """Texts are the user's, and numbers are refunds."""
    messages = []
    for part in parts:
        made = refunds(part) if isinstance(part, int) else part
        messages += [user(part)] if isinstance(part, str) else made
    return {"id": id, "messages": messages, **more}


ASKED = "Refund order A1, said Zoë."
FIND, REFUND = {"order_id": "A1"}, {"order_id": "A1", "amount": 25}
FOUND, FAILED = '{"paid": 25}', "the bank is closed"


def _block(kind, **fields):
    return {"type": kind, **fields}


def _uses(**fields):
    return {"role": "assistant", "content": [_block("tool_use", **fields)]}


LANGCHAIN = [
    ("system", {"content": "Be brief."}),
    ("human", {"content": ASKED}),
    ("ai", {"content": "", "tool_calls": [{"name": "find_order", "args": FIND, "id": "1"}]}),
    ("tool", {"content": FOUND, "tool_call_id": "1", "status": "success"}),
    (
        "ai",
        {
            "content": [_block("tool_use", id="2", name="refund", input=REFUND)],
            "tool_calls": [{"name": "refund", "args": REFUND, "id": "2", "type": "tool_call"}],
            "invalid_tool_calls": [],
        },
    ),
    ("tool", {"content": FAILED, "tool_call_id": "2", "status": "error"}),
    ("ai", {"content": "", "additional_kwargs": asks(("3", "refund", REFUND)), "tool_calls": []}),
    ("tool", {"content": "done", "tool_call_id": "3"}),
]
_CLASSES = {"system": "System", "human": "Human", "ai": "AI", "tool": "Tool"}

_EXCHANGES = [
    ("1", "find_order", FIND, json.loads(FOUND), False),
    ("2", "refund", REFUND, FAILED, True),
    ("3", "refund", REFUND, "done", False),
]


def _spelled(first, call, result):
    """The conversation, from functions that spell a call and its result."""
    pairs = (
        (call(id, name, args), result(id, name, value, failed))
        for id, name, args, value, failed in _EXCHANGES
    )
    return [*first, *(message for pair in pairs for message in pair)]


FORMATS = {
    "opentelemetry": _spelled(
        [{"role": "user", "parts": [_block("text", content=ASKED), _block("blob", content="AA")]}],
        lambda id, name, args: {
            "role": "assistant", "parts": [_block("tool_call", id=id, name=name, arguments=args)]
        },
        lambda id, name, value, failed: {"role": "tool", "parts": [
            _block("tool_call_response", id=id, response=f"Error: {value}" if failed else value)
        ]},
    ),
    "pydantic ai": _spelled(
        [{"kind": "request", "parts": [
            {"part_kind": "system-prompt", "content": "Be brief."},
            {"part_kind": "user-prompt", "content": [ASKED, {"kind": "image-url", "url": "x"}]},
        ]}, {"kind": "request", "parts": [
            {"part_kind": "retry-prompt", "tool_name": None, "content": "Answer again."}
        ]}],
        lambda id, name, args: {"kind": "response", "parts": [
            {"part_kind": "thinking", "content": "Hm."},
            {"part_kind": "tool-call", "tool_name": name, "args": args, "tool_call_id": id},
        ]},
        lambda id, name, value, failed: {"kind": "request", "parts": [{
            "part_kind": "retry-prompt" if failed else "tool-return",
            "tool_name": name, "content": value, "tool_call_id": id,
        }]},
    ),
    "tau2-bench": _spelled(
        [
            user(None, tool_calls=[{"id": "0", "name": "refund", "requestor": "user"}]),
            {"role": "tool", "id": "0", "content": "the customer's own", "requestor": "user"},
            user(ASKED, tool_calls=None),
        ],
        lambda id, name, args: {
            "role": "assistant", "tool_calls": [{"id": id, "name": name, "arguments": args}]
        },
        lambda id, name, value, failed: {"role": "tool", "tool_messages": [
            {"role": "tool", "id": id, "content": json.dumps(value), "error": failed}
        ]},
    ),
    "bedrock": _spelled(
        [user([{"text": ASKED}])],
        lambda id, name, args: {"role": "assistant", "content": [
            {"toolUse": {"toolUseId": id, "name": name, "input": args}}
        ]},
        lambda id, name, value, failed: user([{"toolResult": {
            "toolUseId": id,
            "content": [{"text": value} if isinstance(value, str) else {"json": value}],
            "status": "error" if failed else "success",
        }}]),
    ),
    "vercel": _spelled(
        [user(ASKED)],
        lambda id, name, args: {"role": "assistant", "content": [
            _block("tool-call", toolCallId=id, toolName=name, input=args)
        ]},
        lambda id, name, value, failed: {"role": "tool", "content": [_block(
            "tool-result", toolCallId=id,
            output=_block("error-text" if failed else "json", value=value)
        )]},
    ),
    "chat completions": [
        {"role": "system", "content": "Be brief."},
        user([_block("text", text=ASKED), _block("image_url", image_url={"url": "data:,"})]),
        asks(("1", "find_order", FIND)),
        answers("1", FOUND),
        *refunds(25, result=f"Error: {FAILED}"),
        *refunds(25),
    ],
    "responses": [
        {"role": "developer", "content": "Be brief."},
        _block("message", role="user", content=[_block("input_text", text=ASKED)]),
        _block("reasoning", id="rs_1", summary=[]),
        _block("web_search_call", id="ws_1", status="completed"),
        _block("function_call", id="f", call_id="1", name="find_order", arguments=json.dumps(FIND)),
        _block("function_call_output", call_id="1", output=FOUND),
        _block("function_call", call_id="2", name="refund", arguments=json.dumps(REFUND)),
        _block("function_call_output", call_id="2", output=json.dumps({"error": FAILED})),
        _block("function_call", call_id="3", name="refund", arguments=json.dumps(REFUND)),
        _block("function_call_output", call_id="3", output=[_block("input_text", text="done")]),
    ],
    "anthropic": [
        user(ASKED),
        _uses(id="1", name="find_order", input=FIND),
        user([_block("tool_result", tool_use_id="1", content=[_block("text", text=FOUND)])]),
        _uses(id="2", name="refund", input=REFUND),
        user([_block("tool_result", tool_use_id="2", content=FAILED, is_error=True)]),
        _uses(id="3", name="refund", input=REFUND),
        user([_block("tool_result", tool_use_id="3", content="done")]),
    ],
    "langchain messages_to_dict": [{"type": kind, "data": data} for kind, data in LANGCHAIN],
    "langchain model_dump": [{"type": kind, **data} for kind, data in LANGCHAIN],
    "langchain dumpd": [
        {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "schema", "messages", f"{_CLASSES[kind]}Message"],
            "kwargs": data,
        }
        for kind, data in LANGCHAIN
    ],
}  # fmt: skip
