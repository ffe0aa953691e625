"""The Postgres store's statements that change anything."""

from quarterdeck.core.store import RECENT
from quarterdeck.stores.rows import (
    AMEND_WRITE,
    CHANGE_CUSTODY,
    RUN_COLUMNS,
    RUN_FIELDS,
    WRITE_COLUMNS,
)

NOW = "date_part('epoch', statement_timestamp())"

# Selected by a statement, these set whether its commit waits for the disk. A server that asks
# for more, such as a standby's confirmation, keeps its setting.
SYNCED = """set_config('synchronous_commit',
    replace(current_setting('synchronous_commit'), 'off', 'on'), true)"""
UNSYNCED = "set_config('synchronous_commit', 'off', true)"

# These two follow a query named `run`, which gives the run's id and its new last seq.
_ADD_EVENTS = """new_events AS (
    INSERT INTO quarterdeck.events (run, seq, kind, key, who, time, data)
    SELECT id, seq - %(count)s::int + n, e->>0, e->>1, e->>2, (e->>3)::float8, e->>4
    FROM run, jsonb_array_elements(%(entries)s::jsonb) WITH ORDINALITY AS entries (e, n))"""
_ADD_ITEMS = """new_items AS (
    INSERT INTO quarterdeck.items (run, item_id, state, expires_at, data)
    SELECT id, i->>0, i->>1, (i->>2)::float8, i->>3
    FROM run, jsonb_array_elements(%(items)s::jsonb) AS items (i))"""
_PUT_DETAILS = """new_spend AS (
    INSERT INTO quarterdeck.spend
    SELECT id, (s->>0)::int, (s->>1)::float8, (s->>2)::bigint, (s->>3)::int, s->>4
    FROM run, jsonb_array_elements(%(details)s::jsonb->0) AS given (s)
    ON CONFLICT (run, seq) DO UPDATE SET (time, tokens, unpriced_calls, cost) =
        (excluded.time, excluded.tokens, excluded.unpriced_calls, excluded.cost)
), new_messages AS (
    INSERT INTO quarterdeck.messages SELECT id, (m->>0)::int, m->>1
    FROM run, jsonb_array_elements(%(details)s::jsonb->1) AS given (m)
    ON CONFLICT (run, seq) DO UPDATE SET folded = excluded.folded)"""

# Selected from `run`, this brings the ledger up to date with the new events.
_SETTLE = """CASE WHEN %(settlements)s::jsonb IS NOT NULL
    THEN quarterdeck.settle(run_id, %(settlements)s::jsonb) END"""

_VALUES = {name: f"%({name})s" for name in RUN_FIELDS} | {
    "lease_until": f"{NOW} + %(seconds)s::float8"
}
CREATE = f"""
    WITH unused AS (
        INSERT INTO quarterdeck.used_ids VALUES (%(hash)s::uuid, false)
        ON CONFLICT DO NOTHING RETURNING 1
    ), run AS (
        INSERT INTO quarterdeck.runs ({RUN_COLUMNS}, folded, seq, known_token)
        SELECT {", ".join(_VALUES.values())}, %(folded)s, %(count)s::int, 1 FROM unused
        RETURNING id, seq
    ), fields AS (
        INSERT INTO quarterdeck.run_fields SELECT unnest(%(fields)s::text[]), id FROM run
    ), {_ADD_EVENTS}, {_ADD_ITEMS}, {_PUT_DETAILS}
    SELECT {SYNCED},
        CASE WHEN %(writes)s::jsonb != '[]' THEN quarterdeck.put_writes(%(writes)s::jsonb) END
    FROM run"""

# A copy has no more events than take its place, so each of them is overwritten.
REPLACE_COPY = f"""
    WITH run AS (
        UPDATE quarterdeck.runs
        SET ({RUN_COLUMNS}, seq) = ({", ".join(_VALUES.values())}, %(count)s::int)
        WHERE run_id = %(run_id)s AND custody != 'here' AND seq <= %(count)s::int RETURNING id, seq
    ), {_ADD_EVENTS.removesuffix(")")} ON CONFLICT (run, seq) DO UPDATE
        SET (kind, key, who, time, data) =
            (excluded.kind, excluded.key, excluded.who, excluded.time, excluded.data)
    ), {_ADD_ITEMS.removesuffix(")")} ON CONFLICT (item_id) DO UPDATE
        SET (state, expires_at, data) = (excluded.state, excluded.expires_at, excluded.data)
    ), {_PUT_DETAILS}, other_spend AS (
        DELETE FROM quarterdeck.spend USING run WHERE spend.run = run.id AND spend.seq NOT IN
            (SELECT (s->>0)::int FROM jsonb_array_elements(%(details)s::jsonb->0) AS given (s))
    ), other_messages AS (
        DELETE FROM quarterdeck.messages USING run WHERE messages.run = run.id AND messages.seq
            NOT IN (SELECT (m->>0)::int FROM jsonb_array_elements(%(details)s::jsonb->1) AS g (m))
    ), other_items AS (
        DELETE FROM quarterdeck.items USING run WHERE items.run = run.id AND item_id NOT IN
            (SELECT i->>0 FROM jsonb_array_elements(%(items)s::jsonb) AS given (i)))
    SELECT {SYNCED}, quarterdeck.put_writes(%(writes)s::jsonb) FROM run"""

# On a repeat, those that have the new custody were changed by the try whose answer was lost.
_THESE = "run_id = ANY(%(run_ids)s::text[])"
SET_CUSTODY = f"""
    WITH changed AS ({CHANGE_CUSTODY.format(now=NOW)} AND {_THESE} RETURNING run_id)
    SELECT ARRAY(SELECT run_id FROM changed UNION SELECT run_id FROM quarterdeck.runs
        WHERE %(again)s AND {_THESE} AND custody = %(custody)s), {SYNCED}"""

ACQUIRE = f"""
    WITH before AS (
        SELECT * FROM quarterdeck.runs WHERE run_id = %(run_id)s FOR UPDATE
    ), taken AS (
        UPDATE quarterdeck.runs SET status = 'running', holder = %(holder)s, wake_at = NULL,
            lease_until = {NOW} + %(seconds)s::float8, written = 0,
            token = before.token + 1, known_token = before.token + 1
        FROM before WHERE runs.id = before.id AND before.custody = 'here'
            AND (before.holder IS NULL OR before.holder = %(evict)s OR before.lease_until <= {NOW})
        RETURNING runs.token)
    SELECT {SYNCED}, (SELECT token FROM taken), lease_until - {NOW}, {RUN_COLUMNS} FROM before"""

RENEW = f"""
    UPDATE quarterdeck.runs SET lease_until = {NOW} + %(seconds)s::float8
    FROM unnest(%(run_ids)s::text[], %(tokens)s::bigint[]) AS held (run_id, token)
    WHERE runs.run_id = held.run_id AND runs.token = held.token AND holder IS NOT NULL
    RETURNING runs.run_id, runs.token, {UNSYNCED}"""

_ADVANCE = "seq = seq + %(count)s::int, written = written + %(count)s::int"
_FENCE = """run_id = %(run_id)s AND token = %(token)s::bigint AND holder IS NOT NULL
    AND written = %(written)s::int"""

APPEND = f"""
    WITH run AS (
        UPDATE quarterdeck.runs SET {_ADVANCE} WHERE {_FENCE}
        RETURNING id, run_id, seq, cancel_requested
    ), {_ADD_EVENTS}
    SELECT seq, cancel_requested, NULL, {_SETTLE},
        CASE WHEN %(durable)s THEN {SYNCED} ELSE {UNSYNCED} END
    FROM run"""

# With no entries left to send, an intent was stored by a try whose answer was lost.
ADMIT = f"""
    SELECT *, {SYNCED} FROM quarterdeck.admit_in_turn(
        %(run_id)s, %(token)s::bigint, %(written)s::int, %(entries)s::jsonb, %(settlements)s::jsonb,
        CASE WHEN %(count)s::int > 0 OR %(write)s::jsonb IS NULL THEN %(tool)s::text END,
        %(write)s::jsonb, %(claims)s::jsonb)"""

TAKE_TURN = f"""
    SELECT rival, {UNSYNCED} FROM quarterdeck.take_turn(
        %(run_id)s, %(token)s::bigint, %(marks)s::text[], %(seconds)s::float8, %(evict)s::text)"""

# Turns are locked in order, here as everywhere, so that no two statements wait for each other.
_END_TURNS = """DELETE FROM quarterdeck.turns WHERE mark = ANY(ARRAY(
    SELECT mark FROM quarterdeck.turns WHERE {} ORDER BY mark FOR UPDATE))""".format
_MY_TURNS = "mark = ANY(%(marks)s::text[]) AND run_id = %(run_id)s AND token = %(token)s::bigint"

END_TURN = f"WITH ended AS ({_END_TURNS(_MY_TURNS)}) SELECT {UNSYNCED}"

LATEST_WITH_MARKS = f"""
    SELECT {WRITE_COLUMNS}
    FROM quarterdeck.latest_with_marks(%(marks)s::text[], %(since)s::float8, %(run_id)s)"""

REJECTIONS = f"""
    SELECT * FROM quarterdeck.rejections
    WHERE subject = ANY(%(subjects)s::text[]) AND time > {NOW} - {RECENT}"""

_ADD_REJECTIONS = f"quarterdeck.add_rejections(%(rejections)s::jsonb, {RECENT})"
ADD_REJECTIONS = f"SELECT {_ADD_REJECTIONS}, {SYNCED}"

USED = f"SELECT quarterdeck.used(%(claims)s::jsonb), {UNSYNCED}"

# `thaw` is worked out before the run's row is locked, which is the order that an unfreeze keeps.
RELEASE = f"""
    WITH thaw AS MATERIALIZED (
        SELECT CASE WHEN %(frozen)s::text = '' THEN NULL
            WHEN quarterdeck.is_thawed_at_release(%(frozen)s) THEN {NOW} END AS thawed_at
    ), run AS (
        UPDATE quarterdeck.runs SET {_ADVANCE}, status = %(status)s::text, reason = %(reason)s,
            tokens = %(tokens)s::bigint, cost = %(cost)s, holder = NULL, lease_until = NULL,
            updated_at = coalesce(%(updated_at)s::float8, {NOW}),
            cancel_requested = cancel_requested AND NOT %(final)s,
            wake_at = least(
                %(wake_at)s::float8, CASE %(status)s WHEN 'paused' THEN wake_at END, thawed_at),
            frozen = CASE WHEN thawed_at IS NULL THEN %(frozen)s ELSE '' END,
            total_tokens = coalesce(%(total_tokens)s::bigint, total_tokens),
            unpriced_calls = CASE WHEN %(total_tokens)s::bigint IS NULL THEN unpriced_calls
                ELSE %(unpriced_calls)s::bigint END,
            total_cost = CASE WHEN %(total_tokens)s::bigint IS NULL THEN total_cost
                ELSE %(total_cost)s::text END
        FROM thaw WHERE {_FENCE} RETURNING id, run_id, seq, cancel_requested
    ), withdrawn AS (
        UPDATE quarterdeck.items SET state = 'withdrawn' FROM run
        WHERE items.run = run.id AND item_id = ANY(%(withdrawn)s::text[]) AND state = 'open'
    ), ended AS ({_END_TURNS("run_id = (SELECT run_id FROM run)")}
    ), {_ADD_EVENTS}, {_ADD_ITEMS}, {_PUT_DETAILS}
    SELECT seq, cancel_requested, NULL, {_SETTLE}, {SYNCED} FROM run"""

# Whether an earlier try of this very statement was committed.
_STORED_BEFORE = """(%(again)s AND EXISTS (
    SELECT FROM quarterdeck.events WHERE events.run = runs.id
    AND time = (%(entries)s::jsonb->0->>3)::float8 AND data = %(entries)s::jsonb->0->>4))"""

ANNOTATE = f"""
    WITH run AS (
        UPDATE quarterdeck.runs SET seq = seq + 1,
            cancel_requested = cancel_requested OR %(cancel)s,
            wake_at = CASE WHEN %(cancel)s THEN {NOW} ELSE wake_at END
        WHERE run_id = %(run_id)s AND NOT {_STORED_BEFORE}
            AND NOT (%(cancel)s AND (status IN ('completed', 'cancelled') OR custody != 'here'))
        RETURNING id, run_id, seq
    ), {_ADD_EVENTS}
    SELECT {_SETTLE}, {SYNCED} FROM run"""

# Locks the run before the item, as RELEASE does. `frozen` is the seconds that do not count.
DECIDE = f"""
    WITH locked AS (
        SELECT id FROM quarterdeck.runs
        WHERE id = (SELECT run FROM quarterdeck.items WHERE item_id = %(item_id)s)
            AND custody = 'here' FOR UPDATE
    ), closed AS (
        UPDATE quarterdeck.items
        SET state = CASE WHEN %(closes)s THEN 'decided' ELSE state END, data = %(now)s FROM locked
        WHERE item_id = %(item_id)s AND run = locked.id AND state = 'open'
            AND coalesce(expires_at + %(frozen)s::float8 > {NOW}, true) AND data = %(stored)s
        RETURNING run
    ), run AS (
        UPDATE quarterdeck.runs SET seq = seq + 1,
            wake_at = CASE WHEN %(closes)s AND status IN ('paused', 'running') THEN {NOW}
                ELSE wake_at END
        FROM closed WHERE id = closed.run RETURNING id, run_id, seq
    ), {_ADD_EVENTS}
    SELECT EXISTS (SELECT FROM run), %(again)s, ARRAY(SELECT ({_SETTLE})::text FROM run),
        ARRAY(SELECT {_ADD_REJECTIONS}::text FROM run WHERE %(rejections)s::jsonb != '[]'),
        {SYNCED}"""

# Locks the run before the write, as an append does. Without an event, the run is not needed.
AMEND = f"""
    WITH locked AS MATERIALIZED (
        SELECT id FROM quarterdeck.runs
        WHERE run_id = %(run_id)s AND custody = 'here' AND %(count)s::int > 0 FOR UPDATE
    ), amended AS (
        {AMEND_WRITE} AND (SELECT count(*) FROM locked) = %(count)s::int RETURNING key, outcome
    ), counted AS (
        UPDATE quarterdeck.reservations r SET counted = NOT counted FROM amended
        WHERE r.key = amended.key AND counted = (outcome = 'not_done')
    ), run AS (
        UPDATE quarterdeck.runs SET seq = seq + 1,
            wake_at = CASE WHEN %(ends_doubt)s::text IS NOT NULL
                AND status IN ('paused', 'running') THEN {NOW} ELSE wake_at END
        FROM locked, amended WHERE runs.id = locked.id RETURNING runs.id, seq
    ), withdrawn AS (
        UPDATE quarterdeck.items SET state = 'withdrawn' FROM run
        WHERE items.run = run.id AND item_id = %(ends_doubt)s AND state = 'open'
    ), {_ADD_EVENTS}
    SELECT {SYNCED} FROM amended"""

ITEM_STATE = f"""
    SELECT state, data, {_STORED_BEFORE.replace("%(again)s", "%(repeated)s")}
    FROM quarterdeck.items JOIN quarterdeck.runs ON runs.id = run WHERE item_id = %(item_id)s"""

# A run that was taken or written to since it was chosen has another token or seq, and stays.
REMOVE = f"""
    WITH gone AS (
        DELETE FROM quarterdeck.runs
        USING (SELECT id, token, seq FROM quarterdeck.runs WHERE {{where}}
            ORDER BY updated_at LIMIT %(n)s) AS chosen
        WHERE runs.id = chosen.id AND runs.token = chosen.token AND runs.seq = chosen.seq
        RETURNING runs.id, run_id
    ), tombstones AS (
        UPDATE quarterdeck.used_ids SET removed = true FROM gone
        WHERE hash = left(encode(sha256(convert_to(run_id, 'UTF8')), 'hex'), 32)::uuid
    ), events AS (DELETE FROM quarterdeck.events WHERE run = ANY(ARRAY(SELECT id FROM gone))
    ), fields AS (DELETE FROM quarterdeck.run_fields WHERE run = ANY(ARRAY(SELECT id FROM gone))
    ), spend AS (DELETE FROM quarterdeck.spend WHERE run = ANY(ARRAY(SELECT id FROM gone))
    ), messages AS (DELETE FROM quarterdeck.messages WHERE run = ANY(ARRAY(SELECT id FROM gone))
    ), joins AS (DELETE FROM quarterdeck.joins WHERE run_id = ANY(ARRAY(SELECT run_id FROM gone))
    ), items AS (DELETE FROM quarterdeck.items WHERE run = ANY(ARRAY(SELECT id FROM gone)))
    SELECT count(*), {SYNCED} FROM gone"""

ADD_TOMBSTONES = f"""
    WITH added AS (
        INSERT INTO quarterdeck.used_ids SELECT unnest(%(hashes)s::uuid[]), true
        ON CONFLICT DO NOTHING)
    SELECT {SYNCED}"""

TOMBSTONES = """
    SELECT hash FROM quarterdeck.used_ids WHERE removed AND hash > %(after)s::uuid
    ORDER BY hash LIMIT %(n)s"""

PUT_WRITES = f"SELECT quarterdeck.put_writes(%(writes)s::jsonb), {SYNCED}"
ADD_FREEZES = f"SELECT quarterdeck.add_freezes(%(freezes)s::jsonb), {SYNCED}"
IMPORT_FREEZES = f"SELECT quarterdeck.import_freezes(%(freezes)s::jsonb), {SYNCED}"
UNFREEZE = f"""
    SELECT quarterdeck.unfreeze(%(tool)s, %(maker)s, %(made_for)s, %(by)s, %(reason)s), {SYNCED}"""

ADD_RESERVATIONS = f"SELECT quarterdeck.add_reservations(%(reservations)s::jsonb), {SYNCED}"

# If a crash loses this, the run is still listed, and is mended again.
MEND = f"""
    WITH run AS (
        UPDATE quarterdeck.runs SET total_tokens = %(total_tokens)s, total_cost = %(total_cost)s,
            unpriced_calls = %(unpriced_calls)s,
            frozen = %(frozen)s, wake_at = least(wake_at, %(wake_at)s::float8)
        WHERE run_id = %(run_id)s AND holder IS NULL AND seq = %(seq)s RETURNING id
    ), mended_items AS (
        UPDATE quarterdeck.items SET state = i->>1, data = i->>3
        FROM run, jsonb_array_elements(%(items)s::jsonb) AS given (i)
        WHERE item_id = i->>0 AND state = 'open'
    ), {_PUT_DETAILS},
    unlisted AS (DELETE FROM quarterdeck.runs_to_mend WHERE run = (SELECT id FROM run))
    SELECT quarterdeck.put_writes(%(writes)s::jsonb), {UNSYNCED} FROM run"""

ERASE_WRITES = f"""
    WITH erased AS (
        UPDATE quarterdeck.writes SET run_id = NULL, position = NULL, caller_hash = NULL,
            caller = NULL, args = NULL, result = NULL, confirmed_by = NULL,
            changes = regexp_replace(changes, %(reason)s, '"reason":""', 'g')
        WHERE key = ANY(%(keys)s::text[]) AND NOT EXISTS (SELECT FROM quarterdeck.runs
            WHERE runs.run_id = writes.run_id AND runs.caller = writes.caller_hash)
        RETURNING id
    ), tags AS (
        DELETE FROM quarterdeck.write_tags
        WHERE write = ANY(ARRAY(SELECT id FROM erased)) AND NOT starts_with(tag, %(approver)s))
    SELECT count(*), {SYNCED} FROM erased"""
