"""Stands for the company's own system: an MCP server that knows nothing of Quarterdeck.

Amounts are in minor units, so 1999 is $19.99 or ¥1,999. A write that comes again with the same
`key` changes nothing, and gets the same answer.
"""

import sqlite3

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

Answer = dict[str, object]
PRICES = {"team": {"USD": 4900, "EUR": 4500, "JPY": 7400}}

server = MCPServer("payments", log_level="WARNING")
db = sqlite3.connect("payments.db", isolation_level=None)
db.row_factory = sqlite3.Row
db.executescript("""
CREATE TABLE IF NOT EXISTS accounts (customer PRIMARY KEY, currency, plan, is_locked);
CREATE TABLE IF NOT EXISTS tickets (id PRIMARY KEY, customer, text, answer);
CREATE TABLE IF NOT EXISTS charges (id PRIMARY KEY, customer, amount, status);
CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, charge_id, amount, status);
CREATE TABLE IF NOT EXISTS seats (key PRIMARY KEY, customer, status);
CREATE TABLE IF NOT EXISTS switches (key PRIMARY KEY, status);
INSERT OR IGNORE INTO accounts VALUES
    ('ada@example.com', 'USD', 'basic', FALSE),
    ('ben@example.com', 'EUR', 'basic', TRUE),
    ('chie@example.com', 'JPY', 'basic', FALSE);
INSERT OR IGNORE INTO tickets VALUES
    ('t_1', 'ben@example.com', 'Will my year renew by itself?', 'Only if you ask us to.');
INSERT OR IGNORE INTO charges VALUES
    ('ch_1', 'ada@example.com', 1999, 'paid'),
    ('ch_2', 'ben@example.com', 24000, 'paid'),
    ('ch_3', 'chie@example.com', 9800, 'paid'),
    ('ch_4', 'chie@example.com', 9800, 'paid');
""")


def sql(query: str, *values: object) -> list[Answer]:
    return [dict(row) for row in db.execute(query, values)]


@server.tool()
async def get_account(customer: str) -> Answer:
    """Read the customer's plan, currency and charges. Amounts are in minor units."""
    found = sql("SELECT currency, plan FROM accounts WHERE customer = ?", customer)
    if not found:
        raise ToolError("there is no such customer")
    [account] = found
    account["charges"] = sql(
        """SELECT id, amount, amount - (SELECT coalesce(sum(amount), 0) FROM refunds
               WHERE charge_id = id AND status != 'failed') AS refundable
           FROM charges WHERE customer = ? AND status = 'paid'""",
        customer,
    )
    return account


@server.tool()
async def earlier_tickets(customer: str) -> Answer:
    """Read what the customer asked before, and what they were told."""
    return {"tickets": sql("SELECT text, answer FROM tickets WHERE customer = ?", customer)}


@server.tool()
async def refund(key: str, charge_id: str, amount_minor: int, currency: str) -> Answer:
    """Refund part or all of a charge. The amount is in minor units, such as cents."""
    sql("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, 'pending')", key, charge_id, amount_minor)
    return await get_refund(key)


@server.tool()
async def get_refund(key: str) -> Answer:
    """Say whether a refund is pending, paid, failed or unknown."""
    found = sql("SELECT status FROM refunds WHERE key = ?", key)
    return found[0] if found else {"status": "unknown"}


@server.tool()
async def reserve_seats(key: str, customer: str) -> None:
    sql("INSERT OR IGNORE INTO seats VALUES (?, ?, 'reserved')", key, customer)


@server.tool()
async def release_seats(key: str) -> None:
    sql("UPDATE seats SET status = 'released' WHERE key = ?", key)


@server.tool()
async def charge(key: str, customer: str, plan: str) -> None:
    price = PRICES[plan][(await get_account(customer))["currency"]]
    sql("INSERT OR IGNORE INTO charges VALUES (?, ?, ?, 'paid')", key, customer, price)


@server.tool()
async def void_charge(key: str) -> None:
    sql("UPDATE charges SET status = 'void' WHERE id = ?", key)


@server.tool()
async def switch_plan(key: str, customer: str, plan: str) -> Answer:
    """Say whether the plan was switched, or the account is locked."""
    with db:
        sql("BEGIN IMMEDIATE")
        if not sql("SELECT 1 FROM switches WHERE key = ?", key):
            query = "UPDATE accounts SET plan = ? WHERE customer = ? AND NOT is_locked RETURNING 1"
            status = "switched" if sql(query, plan, customer) else "locked"
            sql("INSERT INTO switches VALUES (?, ?)", key, status)
    return sql("SELECT status FROM switches WHERE key = ?", key)[0]


if __name__ == "__main__":
    server.run()
