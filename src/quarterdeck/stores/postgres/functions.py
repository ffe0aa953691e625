"""The ledger, reservations and freezes, as functions in the database.

They are functions because each must read after it has taken a lock, which one plain statement
cannot, and because a transaction that a client held open would stop every write if it froze.
Each group is part of the schema version in its name: to change one, replace it in a new version.
"""

from __future__ import annotations

from collections.abc import Sequence

from quarterdeck.core.store import WriteRow
from quarterdeck.stores.rows import tags_of
from quarterdeck.tools.allowances import Claim
from quarterdeck.values.codec import dumps

_FREEZE_LOCK = 0x5144465A  # "QDFZ"
_NOW = "date_part('epoch', clock_timestamp())"

FUNCTIONS_2 = f"""
    CREATE FUNCTION quarterdeck.keep_total() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        it quarterdeck.reservations := CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
        change integer := coalesce(NEW.counted::int, 0) - coalesce(OLD.counted::int, 0);
    BEGIN
        INSERT INTO quarterdeck.allowances AS a VALUES (it.bucket, change * it.amount, 0)
        ON CONFLICT (bucket) DO UPDATE SET total = a.total + excluded.total WHERE it.time > a.since;
        RETURN NULL;
    END $$;
    CREATE TRIGGER keep_total AFTER INSERT OR UPDATE OR DELETE ON quarterdeck.reservations
    FOR EACH ROW EXECUTE FUNCTION quarterdeck.keep_total();

    -- Locks each claim's allowance, and moves it to the start of its window.
    CREATE FUNCTION quarterdeck.used(claims jsonb) RETURNS numeric[] LANGUAGE plpgsql AS $$
    DECLARE
        claim record; it quarterdeck.allowances; start float8; moved numeric;
        totals numeric[] := array_fill(0, ARRAY[jsonb_array_length(claims)]);
    BEGIN
        FOR claim IN SELECT c->>0 AS bucket, (c->>3)::float8 AS per, n
            FROM jsonb_array_elements(claims) WITH ORDINALITY AS given (c, n) ORDER BY 1
        LOOP
            INSERT INTO quarterdeck.allowances VALUES (claim.bucket, 0, 0) ON CONFLICT DO NOTHING;
            SELECT * INTO it FROM quarterdeck.allowances WHERE bucket = claim.bucket FOR UPDATE;
            start := coalesce({_NOW} - claim.per, 0);
            SELECT sum(amount) INTO moved FROM quarterdeck.reservations
            WHERE bucket = claim.bucket AND counted
                AND time > least(it.since, start) AND time <= greatest(it.since, start);
            IF moved IS NOT NULL THEN
                it.total := it.total + CASE WHEN it.since < start THEN -moved ELSE moved END;
                UPDATE quarterdeck.allowances SET total = it.total, since = start
                WHERE bucket = claim.bucket;
            END IF;
            totals[claim.n] := it.total;
        END LOOP;
        RETURN totals;
    END $$;

    CREATE FUNCTION quarterdeck.add_writes(given jsonb) RETURNS void LANGUAGE plpgsql AS $$
    DECLARE
        w jsonb; added bigint;
    BEGIN
        FOR w IN SELECT jsonb_array_elements(given) LOOP
            INSERT INTO quarterdeck.writes (key, time, tool, outcome, settled_at, approvers, team,
                run_id, position, caller_hash, caller, args, result)
            VALUES (w->>0, (w->>1)::float8, w->>2, w->>3, (w->>4)::float8, w->>5, w->>6,
                w->>7, w->>8, w->>9, w->>10, w->>11, w->>12)
            ON CONFLICT DO NOTHING RETURNING id INTO added;
            INSERT INTO quarterdeck.write_tags
            SELECT jsonb_array_elements_text(w->13), (w->>1)::float8, added WHERE added IS NOT NULL;
        END LOOP;
    END $$;

    CREATE FUNCTION quarterdeck.settle(of_run text, settlements jsonb) RETURNS void
    LANGUAGE plpgsql AS $$
    DECLARE
        s jsonb; ids bigint[]; settled text;
    BEGIN
        FOR s IN SELECT jsonb_array_elements(settlements) LOOP
            IF s->>0 IS NULL THEN
                ids := ARRAY(SELECT id FROM quarterdeck.writes WHERE run_id = of_run);
            ELSE
                SELECT ARRAY[max(id + 0)] INTO ids FROM quarterdeck.writes
                WHERE run_id = of_run AND position = s->>0;
            END IF;
            FOR settled IN UPDATE quarterdeck.writes
                SET settled_at = (s->>1)::float8, outcome = s->>2, result = s->>4
                WHERE id = ANY(ids) AND s->3 ? outcome RETURNING key
            LOOP
                UPDATE quarterdeck.reservations SET counted = NOT counted
                WHERE key = settled AND counted = (s->>2 = 'not_done');
            END LOOP;
        END LOOP;
    END $$;

    -- Writes share this lock until they commit, and a freeze takes it alone.
    CREATE FUNCTION quarterdeck.hold_freezes(alone boolean) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        IF alone THEN
            PERFORM pg_advisory_xact_lock({_FREEZE_LOCK});
            UPDATE quarterdeck.schema_version SET version = version;
        ELSE
            PERFORM pg_advisory_xact_lock_shared({_FREEZE_LOCK});
            -- At a stricter level, this fails a statement whose snapshot has missed a freeze.
            IF current_setting('transaction_isolation') != 'read committed' THEN
                PERFORM FROM quarterdeck.schema_version FOR SHARE;
            END IF;
        END IF;
    END $$;

    CREATE FUNCTION quarterdeck.wake_thawed() RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        UPDATE quarterdeck.runs SET frozen = '', wake_at = {_NOW}
        WHERE frozen != '' AND NOT EXISTS (SELECT FROM quarterdeck.freezes
            WHERE until IS NULL AND coalesce(tool = runs.frozen, true));
    END $$;

    -- A freeze without a time begins now, unless the very same one is in force.
    CREATE FUNCTION quarterdeck.add_freezes(given jsonb) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM quarterdeck.hold_freezes(true);
        INSERT INTO quarterdeck.freezes (tool, who, reason, since, until, lifted_by, lifted_reason)
        SELECT f->>0, f->>1, f->>2, coalesce((f->>3)::float8, {_NOW}), (f->>4)::float8, f->>5, f->>6
        FROM jsonb_array_elements(given) AS given (f) WHERE NOT EXISTS (
            SELECT FROM quarterdeck.freezes WHERE tool IS NOT DISTINCT FROM f->>0 AND who = f->>1
                AND coalesce(since = (f->>3)::float8, until IS NULL AND reason = f->>2));
        PERFORM quarterdeck.wake_thawed();
    END $$;

    CREATE FUNCTION quarterdeck.unfreeze(of_tool text, lifter text, why text) RETURNS void
    LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM quarterdeck.hold_freezes(true);
        UPDATE quarterdeck.freezes SET until = {_NOW}, lifted_by = lifter, lifted_reason = why
        WHERE until IS NULL AND tool IS NOT DISTINCT FROM of_tool;
        PERFORM quarterdeck.wake_thawed();
    END $$;

    -- The way in for a write: an intent if `write` is given, and otherwise a retry. It gives no
    -- row if the fence does not hold. Without a tool, an earlier try has stored all of this.
    CREATE FUNCTION quarterdeck.admit(
        of_run text, fence bigint, sent integer, entries jsonb, settlements jsonb, of_tool text,
        write jsonb, claims jsonb
    ) RETURNS TABLE (last_seq integer, cancelling boolean, refusal jsonb) LANGUAGE plpgsql AS $$
    DECLARE
        held bigint; totals numeric[]; earlier record;
    BEGIN
        PERFORM quarterdeck.hold_freezes(false);
        SELECT id, seq, cancel_requested INTO held, last_seq, cancelling FROM quarterdeck.runs
        WHERE run_id = of_run AND token = fence AND holder IS NOT NULL AND written = sent
        FOR UPDATE;
        IF NOT FOUND THEN RETURN; END IF;
        IF of_tool IS NULL THEN RETURN NEXT; RETURN; END IF;

        SELECT jsonb_build_object('freeze', jsonb_build_array(tool, who, reason, since))
        INTO refusal FROM quarterdeck.freezes
        WHERE until IS NULL AND coalesce(tool = of_tool, true) ORDER BY since LIMIT 1;
        IF FOUND THEN
            UPDATE quarterdeck.runs
            SET frozen = CASE WHEN frozen IN ('', of_tool) THEN of_tool ELSE '*' END
            WHERE id = held;
            RETURN NEXT; RETURN;
        END IF;
        IF claims != '[]' THEN
            totals := quarterdeck.used(claims);
            IF EXISTS (SELECT FROM jsonb_array_elements(claims) WITH ORDINALITY AS given (c, n)
                WHERE totals[n] + (c->>1)::numeric > (c->>2)::numeric AND NOT (c->>4)::boolean)
            THEN
                refusal := jsonb_build_object('used', totals::text[]);
                RETURN NEXT; RETURN;
            END IF;
        END IF;

        INSERT INTO quarterdeck.events (run, seq, kind, key, who, time, data)
        SELECT held, last_seq + n, e->>0, e->>1, e->>2, (e->>3)::float8, e->>4
        FROM jsonb_array_elements(entries) WITH ORDINALITY AS given (e, n);
        UPDATE quarterdeck.runs SET seq = seq + jsonb_array_length(entries),
            written = written + jsonb_array_length(entries)
        WHERE id = held RETURNING seq INTO last_seq;
        PERFORM quarterdeck.settle(of_run, settlements) WHERE settlements IS NOT NULL;
        IF write IS NOT NULL THEN
            -- A write that is tried again keeps its time, and its reservations are made afresh.
            DELETE FROM quarterdeck.writes WHERE key = write->0->>0 RETURNING id, time INTO earlier;
            IF FOUND THEN
                DELETE FROM quarterdeck.write_tags t WHERE t.write = earlier.id;
                DELETE FROM quarterdeck.reservations WHERE key = write->0->>0;
                write := jsonb_set(write, '{{0,1}}', to_jsonb(earlier.time));
            END IF;
            PERFORM quarterdeck.add_writes(write);
            INSERT INTO quarterdeck.reservations
            SELECT write->0->>0, c->>0, {_NOW}, (c->>1)::numeric, true
            FROM jsonb_array_elements(claims) AS given (c);
        END IF;
        RETURN NEXT;
    END $$;
    """

FUNCTIONS_3 = f"""
    CREATE FUNCTION quarterdeck.put_writes(given jsonb) RETURNS void LANGUAGE plpgsql AS $$
    DECLARE
        w jsonb; earlier bigint;
    BEGIN
        FOR w IN SELECT jsonb_array_elements(given) LOOP
            DELETE FROM quarterdeck.writes WHERE key = w->>0 RETURNING id INTO earlier;
            DELETE FROM quarterdeck.write_tags WHERE write = earlier;
            PERFORM quarterdeck.add_writes(jsonb_build_array(w));
            UPDATE quarterdeck.reservations SET counted = NOT counted
            WHERE key = w->>0 AND counted = (w->>3 = 'not_done');
        END LOOP;
    END $$;

    CREATE FUNCTION quarterdeck.add_reservations(given jsonb) RETURNS void LANGUAGE plpgsql AS $$
    DECLARE
        r jsonb;
    BEGIN
        FOR r IN SELECT jsonb_array_elements(given) LOOP
            DELETE FROM quarterdeck.reservations
            WHERE key = r->>0 AND bucket = r->>1 AND time < (r->>2)::float8;
            INSERT INTO quarterdeck.reservations
            VALUES (r->>0, r->>1, (r->>2)::float8, (r->>3)::numeric, (r->>4)::boolean)
            ON CONFLICT DO NOTHING;
        END LOOP;
    END $$;

    CREATE FUNCTION quarterdeck.import_freezes(given jsonb) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM quarterdeck.hold_freezes(true);
        UPDATE quarterdeck.freezes
        SET until = (f->>4)::float8, lifted_by = f->>5, lifted_reason = f->>6
        FROM jsonb_array_elements(given) AS given (f) WHERE until IS NULL
            AND tool IS NOT DISTINCT FROM f->>0 AND who = f->>1 AND since = (f->>3)::float8;
        PERFORM quarterdeck.add_freezes(given);
    END $$;

    -- Whether one of these tools, which have spaces between them, is not frozen.
    CREATE FUNCTION quarterdeck.is_thawed(tools text) RETURNS boolean LANGUAGE sql STABLE AS $$
        SELECT EXISTS (SELECT FROM unnest(string_to_array(tools, ' ')) AS given (name)
            WHERE NOT EXISTS (SELECT FROM quarterdeck.freezes
                WHERE until IS NULL AND coalesce(tool = name, true)))
    $$;

    -- Under the lock, either this sees an unfreeze, or that unfreeze will see the released run. At
    -- a stricter level it could wait with an older snapshot, and taking the lock alone fails it.
    CREATE FUNCTION quarterdeck.is_thawed_at_release(tools text) RETURNS boolean
    LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM quarterdeck.hold_freezes(
            current_setting('transaction_isolation') != 'read committed');
        RETURN quarterdeck.is_thawed(tools);
    END $$;

    -- A run that is held is left to its release.
    CREATE OR REPLACE FUNCTION quarterdeck.wake_thawed() RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        UPDATE quarterdeck.runs SET frozen = '', wake_at = {_NOW}
        WHERE frozen != '' AND holder IS NULL AND quarterdeck.is_thawed(frozen);
    END $$;

    -- The way in for a write: an intent if `write` is given, and otherwise a retry. It gives no
    -- row if the fence does not hold. Without a tool, an earlier try has stored all of this.
    CREATE OR REPLACE FUNCTION quarterdeck.admit(
        of_run text, fence bigint, sent integer, entries jsonb, settlements jsonb, of_tool text,
        write jsonb, claims jsonb
    ) RETURNS TABLE (last_seq integer, cancelling boolean, refusal jsonb) LANGUAGE plpgsql AS $$
    DECLARE
        held bigint; totals numeric[]; earlier record;
    BEGIN
        PERFORM quarterdeck.hold_freezes(false);
        SELECT id, seq, cancel_requested INTO held, last_seq, cancelling FROM quarterdeck.runs
        WHERE run_id = of_run AND token = fence AND holder IS NOT NULL AND written = sent
        FOR UPDATE;
        IF NOT FOUND THEN RETURN; END IF;
        IF of_tool IS NULL THEN RETURN NEXT; RETURN; END IF;

        SELECT jsonb_build_object('freeze', jsonb_build_array(tool, who, reason, since))
        INTO refusal FROM quarterdeck.freezes
        WHERE until IS NULL AND coalesce(tool = of_tool, true) ORDER BY since LIMIT 1;
        IF FOUND THEN RETURN NEXT; RETURN; END IF;
        IF claims != '[]' THEN
            totals := quarterdeck.used(claims);
            IF EXISTS (SELECT FROM jsonb_array_elements(claims) WITH ORDINALITY AS given (c, n)
                WHERE totals[n] + (c->>1)::numeric > (c->>2)::numeric AND NOT (c->>4)::boolean)
            THEN
                refusal := jsonb_build_object('used', totals::text[]);
                RETURN NEXT; RETURN;
            END IF;
        END IF;

        INSERT INTO quarterdeck.events (run, seq, kind, key, who, time, data)
        SELECT held, last_seq + n, e->>0, e->>1, e->>2, (e->>3)::float8, e->>4
        FROM jsonb_array_elements(entries) WITH ORDINALITY AS given (e, n);
        UPDATE quarterdeck.runs SET seq = seq + jsonb_array_length(entries),
            written = written + jsonb_array_length(entries)
        WHERE id = held RETURNING seq INTO last_seq;
        PERFORM quarterdeck.settle(of_run, settlements) WHERE settlements IS NOT NULL;
        IF write IS NOT NULL THEN
            -- A write that is tried again keeps its time, and its reservations are made afresh.
            DELETE FROM quarterdeck.writes WHERE key = write->0->>0 RETURNING id, time INTO earlier;
            IF FOUND THEN
                DELETE FROM quarterdeck.write_tags t WHERE t.write = earlier.id;
                DELETE FROM quarterdeck.reservations WHERE key = write->0->>0;
                write := jsonb_set(write, '{{0,1}}', to_jsonb(earlier.time));
            END IF;
            PERFORM quarterdeck.add_writes(write);
            INSERT INTO quarterdeck.reservations
            SELECT write->0->>0, c->>0, {_NOW}, (c->>1)::numeric, true
            FROM jsonb_array_elements(claims) AS given (c);
        END IF;
        RETURN NEXT;
    END $$;
    """


def writes_json(rows: Sequence[WriteRow]) -> str:
    return dumps([(*row, tags_of(row)) for row in rows])


def claims_json(claims: Sequence[Claim]) -> str:
    return dumps([(c.bucket, str(c.amount), str(c.limit), c.per, c.approved) for c in claims])
