"""The Postgres store's tables and functions."""

from __future__ import annotations

import time
from collections import defaultdict

from psycopg import AsyncConnection

from quarterdeck.core.events import Entry
from quarterdeck.core.store import RECENT
from quarterdeck.stores.postgres.database import Migration
from quarterdeck.stores.postgres.functions import FUNCTIONS_2, FUNCTIONS_3, FUNCTIONS_4
from quarterdeck.stores.rows import caller_fields, cost_text, folded, tags_of
from quarterdeck.stores.upgrades import (
    FIRST_RUN_COLUMNS,
    FIRST_WRITE_COLUMNS,
    OLD_PROCESS,
    WRITES_TO_MARK,
    before_the_ledger,
    default_marks,
    with_default_subjects,
)
from quarterdeck.values.codec import dumps

_BATCH = 200

_RUNS = """
    CREATE TABLE quarterdeck.schema_version AS SELECT 0 AS version;
    -- The hash of every id that was ever used. It stays, as a tombstone, when its run is removed.
    CREATE TABLE quarterdeck.used_ids (hash uuid PRIMARY KEY, removed boolean NOT NULL);
    -- seq counts the run's events, and written counts those added under the current token.
    -- No index has them or lease_until, so an append or a renewal touches no index of this table.
    CREATE TABLE quarterdeck.runs (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        run_id text COLLATE "C" NOT NULL UNIQUE, team text COLLATE "C" NOT NULL,
        status text COLLATE "C" NOT NULL, identity text NOT NULL, caller text COLLATE "C" NOT NULL,
        origin text COLLATE "C" NOT NULL, preview text NOT NULL, folded text NOT NULL,
        created_at float8 NOT NULL, updated_at float8 NOT NULL, reason text NOT NULL,
        tokens bigint NOT NULL, cost text, holder text, lease_until float8, wake_at float8,
        cancel_requested boolean NOT NULL, token bigint NOT NULL DEFAULT 1, seq integer NOT NULL,
        written integer NOT NULL DEFAULT 0
    ) WITH (fillfactor = 85);
    CREATE INDEX runs_by_status ON quarterdeck.runs (status, id);
    CREATE INDEX runs_by_team ON quarterdeck.runs (team, id);
    CREATE INDEX runs_by_origin ON quarterdeck.runs (origin, id) WHERE origin != '';
    CREATE INDEX runs_by_caller ON quarterdeck.runs (caller) WHERE caller != '';
    CREATE INDEX runs_by_age ON quarterdeck.runs (updated_at);
    CREATE INDEX runs_waking ON quarterdeck.runs (team, wake_at) WHERE wake_at IS NOT NULL;
    CREATE INDEX runs_cancelling ON quarterdeck.runs (holder) WHERE cancel_requested;
    -- data is text, since jsonb would reorder its keys and refuse some of its strings.
    CREATE TABLE quarterdeck.events (
        run bigint, time float8 NOT NULL, seq integer, kind text NOT NULL, key text NOT NULL,
        who text NOT NULL, data text NOT NULL, PRIMARY KEY (run, seq));
    CREATE TABLE quarterdeck.items (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run bigint NOT NULL,
        item_id text COLLATE "C" NOT NULL UNIQUE, state text NOT NULL, expires_at float8,
        data text NOT NULL);
    CREATE INDEX items_by_run ON quarterdeck.items (run);
    CREATE INDEX items_open ON quarterdeck.items (id) WHERE state = 'open';
    """

_CONTROLS = """
    ALTER TABLE quarterdeck.runs
        ADD caller_json text NOT NULL DEFAULT '', ADD total_tokens bigint NOT NULL DEFAULT 0,
        ADD total_cost text, ADD frozen text NOT NULL DEFAULT '';
    CREATE INDEX runs_frozen ON quarterdeck.runs (frozen) WHERE frozen != '';
    CREATE TABLE quarterdeck.run_fields (
        field text COLLATE "C", run bigint, PRIMARY KEY (field, run));
    CREATE INDEX run_fields_by_run ON quarterdeck.run_fields (run);
    CREATE TABLE quarterdeck.writes (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, key text COLLATE "C" NOT NULL UNIQUE,
        time float8 NOT NULL, tool text COLLATE "C" NOT NULL, outcome text COLLATE "C" NOT NULL,
        settled_at float8, approvers text NOT NULL, team text NOT NULL, run_id text COLLATE "C",
        position text COLLATE "C", caller_hash text COLLATE "C", caller text, args text,
        result text);
    CREATE INDEX writes_by_time ON quarterdeck.writes (time, id);
    CREATE INDEX writes_by_tool ON quarterdeck.writes (tool, time, id);
    CREATE INDEX writes_by_run ON quarterdeck.writes (run_id, position, id);
    CREATE INDEX writes_not_ok ON quarterdeck.writes (outcome, time, id) WHERE outcome != 'ok';
    -- A tag is a hash of an approver, or of a field of the caller.
    CREATE TABLE quarterdeck.write_tags (
        tag text COLLATE "C", time float8, write bigint, PRIMARY KEY (tag, time, write));
    CREATE INDEX write_tags_by_write ON quarterdeck.write_tags (write);
    CREATE TABLE quarterdeck.reservations (
        key text COLLATE "C", bucket text COLLATE "C", time float8 NOT NULL,
        amount numeric NOT NULL, counted boolean NOT NULL, PRIMARY KEY (key, bucket));
    CREATE INDEX reservations_by_time ON quarterdeck.reservations (bucket, time);
    -- total is the sum of the bucket's counted reservations that are later than since.
    CREATE TABLE quarterdeck.allowances (
        bucket text COLLATE "C" PRIMARY KEY, total numeric NOT NULL, since float8 NOT NULL
    ) WITH (fillfactor = 70);
    CREATE TABLE quarterdeck.freezes (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tool text, who text NOT NULL,
        reason text NOT NULL, since float8 NOT NULL, until float8, lifted_by text,
        lifted_reason text);
    """

_COMPLETE_ROWS = """
    WITH given AS (
        SELECT (r->>0)::bigint AS id, r FROM jsonb_array_elements(%(rows)s::jsonb) AS rows (r)
    ), fields AS (
        INSERT INTO quarterdeck.run_fields SELECT jsonb_array_elements_text(r->5), id FROM given
    ), completed AS (
        UPDATE quarterdeck.runs
        SET caller_json = r->>1, total_tokens = (r->>2)::bigint, total_cost = r->>3, folded = r->>4
        FROM given WHERE runs.id = given.id AND runs.id BETWEEN %(first)s AND %(last)s)
    SELECT quarterdeck.add_writes(%(writes)s::jsonb)"""


async def _fill_from_journals(connection: AsyncConnection) -> None:
    select = (
        f"SELECT id, {', '.join(FIRST_RUN_COLUMNS)} FROM quarterdeck.runs"
        f" WHERE id > %s ORDER BY id LIMIT {_BATCH}"
    )
    last = 0
    while runs := await (await connection.execute(select, [last])).fetchall():
        first = runs[0][0]
        last = runs[-1][0]
        journals: defaultdict[int, list[Entry]] = defaultdict(list)
        async for number, *entry in await connection.execute(
            "SELECT run, kind, key, who, time, data FROM quarterdeck.events"
            " WHERE run BETWEEN %s AND %s ORDER BY run, seq",
            [first, last],
        ):
            journals[number].append(Entry._make(entry))
        rows = []
        writes = []
        for number, *values in runs:
            run, its_writes = before_the_ledger(values, journals[number])
            totals = (run.total_tokens, cost_text(run.total_cost))
            fields = caller_fields(run.caller_json)
            rows.append((number, run.caller_json, *totals, folded(run), fields))
            for write in its_writes:
                columns = (getattr(write, name) for name in FIRST_WRITE_COLUMNS)
                writes.append((*columns, tags_of(write)))
        batch = {"rows": dumps(rows), "writes": dumps(writes), "first": first, "last": last}
        await connection.execute(_COMPLETE_ROWS, batch)


_OLD_PROCESSES = f"""
    -- Only this release and later ones set known_token to the token that they take. A process of
    -- an earlier one can finish with the runs that it holds, but begins and retries no write.
    ALTER TABLE quarterdeck.runs ADD known_token bigint NOT NULL DEFAULT 0;
    CREATE FUNCTION quarterdeck.refuse_old_process() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF TG_TABLE_NAME = 'events' THEN
            PERFORM FROM quarterdeck.runs WHERE id = NEW.run AND known_token != token;
        ELSIF TG_TABLE_NAME = 'writes' THEN
            PERFORM FROM quarterdeck.runs WHERE run_id = NEW.run_id AND known_token != token;
        END IF;
        IF FOUND OR TG_TABLE_NAME = 'runs' THEN
            RAISE '{OLD_PROCESS}';
        END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER no_old_holders BEFORE INSERT OR UPDATE OF token ON quarterdeck.runs
    FOR EACH ROW WHEN (NEW.known_token != NEW.token)
    EXECUTE FUNCTION quarterdeck.refuse_old_process();
    CREATE TRIGGER no_old_intents BEFORE INSERT ON quarterdeck.events
    FOR EACH ROW WHEN (NEW.kind = 'intent') EXECUTE FUNCTION quarterdeck.refuse_old_process();
    CREATE TRIGGER no_old_retries BEFORE UPDATE OF outcome ON quarterdeck.writes
    FOR EACH ROW WHEN (NEW.outcome = 'running') EXECUTE FUNCTION quarterdeck.refuse_old_process();

    -- Imports forgot approvers and withdrawals, and left writes running. Unfreezes were missed.
    CREATE TABLE quarterdeck.runs_to_mend (run bigint PRIMARY KEY);
    INSERT INTO quarterdeck.runs_to_mend SELECT id FROM quarterdeck.runs WHERE status = 'running'
    UNION SELECT id FROM quarterdeck.runs WHERE run_id IN
        (SELECT run_id FROM quarterdeck.writes WHERE outcome IN ('running', 'in_doubt'))
    UNION SELECT id FROM quarterdeck.runs
    WHERE (status = 'paused' OR id IN (SELECT run FROM quarterdeck.items WHERE state = 'open'))
        AND EXISTS (SELECT FROM quarterdeck.events
            WHERE run = runs.id AND kind IN ('endorsement', 'withdrawal', 'frozen'));
    """

_CUSTODY = "ALTER TABLE quarterdeck.runs ADD custody text NOT NULL DEFAULT 'here'"

_TURNS = """
    ALTER TABLE quarterdeck.writes ADD subjects text NOT NULL DEFAULT '[]',
        ADD turns text NOT NULL DEFAULT '[]', ADD retried_at float8, ADD confirmed_by text,
        ADD version text NOT NULL DEFAULT '', ADD model text NOT NULL DEFAULT '',
        ADD prompts text NOT NULL DEFAULT '', ADD changes text NOT NULL DEFAULT '',
        ADD may_have boolean NOT NULL DEFAULT false, ADD check_at float8, ADD attention integer;
    CREATE INDEX writes_watched ON quarterdeck.writes (check_at) WHERE check_at IS NOT NULL;
    CREATE INDEX writes_reported ON quarterdeck.writes (team) WHERE attention IS NOT NULL;
    -- The subjects of writes that happened, by their latest try, and all the marks of open ones,
    -- at an infinite time. So a mark's precedents are the end of its range.
    CREATE TABLE quarterdeck.write_marks (
        mark text COLLATE "C", time float8, write bigint, PRIMARY KEY (mark, time, write));
    CREATE TABLE quarterdeck.turns (
        mark text COLLATE "C" PRIMARY KEY, run_id text COLLATE "C" NOT NULL, token bigint NOT NULL,
        until float8 NOT NULL);
    CREATE INDEX turns_by_run ON quarterdeck.turns (run_id);
    CREATE TABLE quarterdeck.rejections (
        subject text COLLATE "C", time float8, role text COLLATE "C", approvals bigint,
        PRIMARY KEY (subject, time, role, approvals));
    CREATE INDEX rejections_by_time ON quarterdeck.rejections (time);
    CREATE TABLE quarterdeck.notes (
        key text COLLATE "C" PRIMARY KEY, value text NOT NULL, until float8 NOT NULL);
    CREATE INDEX notes_by_time ON quarterdeck.notes (until);
    CREATE TABLE quarterdeck.joins (
        mark text COLLATE "C" PRIMARY KEY, run_id text COLLATE "C" NOT NULL, call_id text NOT NULL,
        until float8);
    CREATE INDEX joins_by_run ON quarterdeck.joins (run_id);
    """


_DETAILS = """
    ALTER TABLE quarterdeck.runs ADD unpriced_calls bigint NOT NULL DEFAULT 0;
    CREATE TABLE quarterdeck.spend (
        run bigint, seq integer, time float8 NOT NULL, tokens bigint NOT NULL,
        unpriced_calls integer NOT NULL, cost text NOT NULL, PRIMARY KEY (run, seq));
    CREATE INDEX spend_by_time ON quarterdeck.spend (time);
    CREATE TABLE quarterdeck.messages (
        run bigint, seq integer, folded text NOT NULL, PRIMARY KEY (run, seq));
    -- Mending fills these.
    INSERT INTO quarterdeck.runs_to_mend SELECT id FROM quarterdeck.runs ON CONFLICT DO NOTHING;
    """


async def _find_callers_loosely(connection: AsyncConnection) -> None:
    for select, insert in (
        ("id, caller_json FROM quarterdeck.runs", "run_fields SELECT field, (r->>0)::bigint"),
        (
            "id, time, caller FROM quarterdeck.writes",
            "write_tags SELECT field, (r->>1)::float8, (r->>0)::bigint",
        ),
    ):
        found = await connection.execute(f"SELECT {select}")
        while rows := await found.fetchmany(_BATCH):
            await connection.execute(
                f"INSERT INTO quarterdeck.{insert}"
                " FROM jsonb_array_elements(%s::jsonb) AS rows (r),"
                " jsonb_array_elements_text(r->-1) AS fields (field) ON CONFLICT DO NOTHING",
                [dumps([(*values, caller_fields(caller)) for *values, caller in rows])],
            )


async def _mark_writes(connection: AsyncConnection) -> None:
    query = WRITES_TO_MARK.format(writes="quarterdeck.writes", since="%s")
    found = await connection.execute(query, [time.time() - RECENT])
    while rows := await found.fetchmany(_BATCH):
        marked = [(*default_marks(*values), number) for number, *values in rows]
        update = "UPDATE quarterdeck.writes SET subjects = %s, turns = %s WHERE id = %s"
        await connection.cursor().executemany(update, marked)


async def _mark_items(connection: AsyncConnection) -> None:
    found = await connection.execute(
        "SELECT items.id, data, caller_json FROM quarterdeck.items"
        " JOIN quarterdeck.runs ON runs.id = run WHERE state = 'open'"
    )
    while rows := await found.fetchmany(_BATCH):
        marked = [(with_default_subjects(*values), number) for number, *values in rows]
        update = "UPDATE quarterdeck.items SET data = %s WHERE id = %s"
        await connection.cursor().executemany(update, marked)


_NEWS = """
    CREATE TABLE quarterdeck.listeners (
        team text COLLATE "C", listener text COLLATE "C", until float8 NOT NULL,
        PRIMARY KEY (team, listener));
    CREATE TABLE quarterdeck.news (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, listener text COLLATE "C" NOT NULL,
        team text NOT NULL, about text NOT NULL, key text NOT NULL, state text NOT NULL,
        time float8 NOT NULL);
    CREATE INDEX news_by_listener ON quarterdeck.news (listener, id);
    CREATE FUNCTION quarterdeck.add_news() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        moment float8 := date_part('epoch', clock_timestamp());
        its_team text COLLATE "C";
        its_key text;
        its_state text := 'closed';
    BEGIN
        IF TG_NAME = 'news_of_writes' THEN
            its_team := NEW.team;
            its_key := NEW.key;
            its_state := NEW.outcome;
        ELSIF TG_NAME = 'news_of_reports' THEN
            its_team := NEW.team;
            its_key := 'w' || OLD.attention || '-' || NEW.key;
        ELSE
            its_team := (SELECT team FROM quarterdeck.runs WHERE id = NEW.run);
            its_key := NEW.item_id;
        END IF;
        INSERT INTO quarterdeck.news (listener, team, about, key, state, time)
        SELECT listener, team, TG_ARGV[0], its_key, its_state, moment
        FROM quarterdeck.listeners WHERE team = its_team AND until > moment;
        RETURN NULL;
    END $$;
    CREATE TRIGGER news_of_writes AFTER UPDATE OF outcome ON quarterdeck.writes
    FOR EACH ROW WHEN (NEW.outcome NOT IN (OLD.outcome, 'running'))
    EXECUTE FUNCTION quarterdeck.add_news('write');
    CREATE TRIGGER news_of_reports AFTER UPDATE OF attention ON quarterdeck.writes
    FOR EACH ROW WHEN (OLD.attention IS NOT NULL AND OLD.attention IS DISTINCT FROM NEW.attention)
    EXECUTE FUNCTION quarterdeck.add_news('item');
    CREATE TRIGGER news_of_items AFTER UPDATE OF state ON quarterdeck.items
    FOR EACH ROW WHEN (OLD.state = 'open' AND NEW.state != 'open')
    EXECUTE FUNCTION quarterdeck.add_news('item');
    """

# The steps of each schema version. A released one is never edited.
MIGRATIONS: tuple[Migration, ...] = (
    (_RUNS,),
    (_CONTROLS, FUNCTIONS_2, _fill_from_journals),
    (_OLD_PROCESSES, FUNCTIONS_3),
    (
        _TURNS,
        FUNCTIONS_4,
        _mark_writes,
        _mark_items,
        _CUSTODY,
        _DETAILS,
        _find_callers_loosely,
        _NEWS,
    ),
)
