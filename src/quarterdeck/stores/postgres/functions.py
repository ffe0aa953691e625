"""The ledger, reservations and freezes, as functions in the database.

They are functions because each must read after it has taken a lock, which one plain statement
cannot, and because a transaction that a client held open would stop every write if it froze.
Each group is part of the schema version in its name: to change one, replace it in a new version.
"""

from __future__ import annotations

from collections.abc import Sequence

from quarterdeck.core.store import WriteRow
from quarterdeck.stores.rows import tags_of
from quarterdeck.stores.upgrades import FIRST_WRITE_COLUMNS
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


FUNCTIONS_4 = f"""
    DROP FUNCTION quarterdeck.unfreeze(text, text, text);
    CREATE FUNCTION quarterdeck.unfreeze(
        of_tool text, maker text, made_for text, lifter text, why text
    ) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM quarterdeck.hold_freezes(true);
        UPDATE quarterdeck.freezes SET until = {_NOW}, lifted_by = lifter, lifted_reason = why
        WHERE until IS NULL AND tool IS NOT DISTINCT FROM of_tool AND who = maker
            AND reason = made_for;
        PERFORM quarterdeck.wake_thawed();
    END $$;

    CREATE OR REPLACE FUNCTION quarterdeck.add_writes(given jsonb) RETURNS void
    LANGUAGE plpgsql AS $$
    DECLARE
        w jsonb; added bigint;
    BEGIN
        FOR w IN SELECT jsonb_array_elements(given) LOOP
            INSERT INTO quarterdeck.writes (key, time, tool, outcome, settled_at, approvers, team,
                run_id, position, caller_hash, caller, args, result, subjects, turns, retried_at,
                confirmed_by, version, model, prompts, changes, may_have, check_at, attention)
            VALUES (w->>0, (w->>1)::float8, w->>2, w->>3, (w->>4)::float8, w->>5, w->>6,
                w->>7, w->>8, w->>9, w->>10, w->>11, w->>12,
                coalesce(w->>14, '[]'), coalesce(w->>15, '[]'), (w->>16)::float8,
                w->>17, coalesce(w->>18, ''), coalesce(w->>19, ''), coalesce(w->>20, ''),
                coalesce(w->>21, ''), coalesce((w->>22)::boolean, false), (w->>23)::float8,
                (w->>24)::integer)
            ON CONFLICT DO NOTHING RETURNING id INTO added;
            INSERT INTO quarterdeck.write_tags
            SELECT jsonb_array_elements_text(w->13), (w->>1)::float8, added WHERE added IS NOT NULL;
        END LOOP;
    END $$;

    CREATE OR REPLACE FUNCTION quarterdeck.settle(of_run text, settlements jsonb) RETURNS void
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
                SET settled_at = (s->>1)::float8, outcome = s->>2, result = coalesce(s->>4, result),
                    retried_at = CASE s->>2 WHEN 'running' THEN {_NOW} ELSE retried_at END,
                    changes = changes || coalesce(s->>5, ''),
                    may_have = coalesce((s->>6)::boolean, false),
                    check_at = coalesce((s->>7)::float8, check_at)
                WHERE id = ANY(ids) AND s->3 ? outcome RETURNING key
            LOOP
                UPDATE quarterdeck.reservations SET counted = NOT counted
                WHERE key = settled AND counted = (s->>2 = 'not_done');
            END LOOP;
        END LOOP;
    END $$;

    -- The rows that `write_marks` has for a write.
    CREATE FUNCTION quarterdeck.marks_of(w quarterdeck.writes)
    RETURNS TABLE (mark text, at float8) LANGUAGE sql IMMUTABLE AS $$
        SELECT 's' || value, CASE WHEN w.outcome IN ('running', 'in_doubt', 'accepted')
            THEN 'Infinity' ELSE coalesce(w.retried_at, w.time) END
        FROM jsonb_array_elements_text(w.subjects::jsonb)
        WHERE w.outcome != 'not_done' OR w.may_have
        UNION ALL SELECT 't' || value, 'Infinity' FROM jsonb_array_elements_text(w.turns::jsonb)
        WHERE w.outcome IN ('running', 'in_doubt')
    $$;

    CREATE FUNCTION quarterdeck.keep_marks() RETURNS trigger LANGUAGE plpgsql
    SET enable_seqscan = off AS $$
    DECLARE
        it record;
    BEGIN
        FOR it IN SELECT * FROM quarterdeck.marks_of(OLD) LOOP
            DELETE FROM quarterdeck.write_marks
            WHERE mark = it.mark COLLATE "C" AND time = it.at AND write = OLD.id;
        END LOOP;
        INSERT INTO quarterdeck.write_marks SELECT mark, at, NEW.id FROM quarterdeck.marks_of(NEW)
        ON CONFLICT DO NOTHING;
        RETURN NULL;
    END $$;
    CREATE TRIGGER keep_marks AFTER INSERT OR DELETE OR UPDATE OF outcome, subjects
    ON quarterdeck.writes FOR EACH ROW EXECUTE FUNCTION quarterdeck.keep_marks();

    -- A plan that was made while the ledger was small is kept, so it must not be a scan or a sort.
    CREATE FUNCTION quarterdeck.latest_with_marks(marks text[], since float8, other_than text)
    RETURNS SETOF quarterdeck.writes LANGUAGE plpgsql STABLE
    SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
    SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
    DECLARE
        wanted text COLLATE "C";
    BEGIN
        FOREACH wanted IN ARRAY marks LOOP
            RETURN QUERY SELECT w.* FROM quarterdeck.write_marks m
            JOIN quarterdeck.writes w ON w.id = m.write
            WHERE m.mark = wanted AND m.time >= since AND w.run_id IS DISTINCT FROM other_than
            ORDER BY m.time DESC, m.write DESC LIMIT 50;
        END LOOP;
    END $$;

    -- The holder of another run that has one of these marks.
    CREATE FUNCTION quarterdeck.rival(of_run text, marks text[]) RETURNS text
    LANGUAGE plpgsql AS $$
    BEGIN
        RETURN (SELECT holder FROM quarterdeck.turns JOIN quarterdeck.runs USING (run_id, token)
            WHERE mark = ANY(marks) AND run_id != of_run
                AND until > {_NOW} AND lease_until > {_NOW} LIMIT 1);
    END $$;

    -- It gives no row if the lease is lost, and otherwise a rival or NULL.
    CREATE FUNCTION quarterdeck.take_turn(
        of_run text, fence bigint, marks text[], seconds float8, evict text
    ) RETURNS TABLE (rival text) LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM FROM quarterdeck.runs
        WHERE run_id = of_run AND token = fence AND holder IS NOT NULL;
        IF NOT FOUND THEN RETURN; END IF;
        IF evict IS NOT NULL THEN
            DELETE FROM quarterdeck.turns WHERE mark = ANY(ARRAY(
                SELECT mark FROM quarterdeck.turns JOIN quarterdeck.runs USING (run_id, token)
                WHERE mark = ANY(marks) AND holder = evict ORDER BY mark FOR UPDATE OF turns));
        END IF;
        -- Those who wait only read. Anyone else locks each mark in order, with a blank row if it
        -- has none, and so waits for an intent that relies on it. At a stricter level, a row that
        -- the snapshot has missed fails the statement.
        rival := quarterdeck.rival(of_run, marks);
        IF rival IS NOT NULL THEN RETURN NEXT; RETURN; END IF;
        INSERT INTO quarterdeck.turns
        SELECT DISTINCT mark COLLATE "C", '', 0, 0 FROM unnest(marks) AS given (mark) ORDER BY 1
        ON CONFLICT (mark) DO UPDATE SET until = 0 WHERE false;
        rival := quarterdeck.rival(of_run, marks);
        IF rival IS NULL THEN
            UPDATE quarterdeck.turns SET run_id = of_run, token = fence, until = {_NOW} + seconds
            WHERE mark = ANY(marks);
        ELSE
            DELETE FROM quarterdeck.turns WHERE mark = ANY(marks) AND run_id = '';
        END IF;
        RETURN NEXT;
    END $$;

    -- `admit`, for an intent whose turns are its lease's. They stay locked until it commits.
    CREATE FUNCTION quarterdeck.admit_in_turn(
        of_run text, fence bigint, sent integer, entries jsonb, settlements jsonb, of_tool text,
        write jsonb, claims jsonb
    ) RETURNS TABLE (last_seq integer, cancelling boolean, refusal jsonb) LANGUAGE plpgsql AS $$
    DECLARE
        marks text[] := ARRAY(SELECT DISTINCT jsonb_array_elements_text((write->0->>15)::jsonb));
        mine bigint; earlier record;
    BEGIN
        -- An intent that an earlier try stored has no tool, and stands whoever has the turn now.
        IF of_tool IS NOT NULL AND write IS NOT NULL THEN
            PERFORM quarterdeck.hold_freezes(false);
            SELECT seq, cancel_requested INTO last_seq, cancelling FROM quarterdeck.runs
            WHERE run_id = of_run AND token = fence AND holder IS NOT NULL AND written = sent
            FOR UPDATE;
            IF NOT FOUND THEN RETURN; END IF;
            PERFORM FROM quarterdeck.turns
            WHERE mark = ANY(marks) AND run_id = of_run AND token = fence ORDER BY mark FOR SHARE;
            GET DIAGNOSTICS mine = ROW_COUNT;
            IF mine < cardinality(marks) THEN
                refusal := jsonb_build_object('out_of_turn', true);
                RETURN NEXT; RETURN;
            END IF;
        END IF;
        SELECT changes, attention INTO earlier FROM quarterdeck.writes WHERE key = write->0->>0;
        IF FOUND THEN  -- it is tried again now, and keeps what was said of it
            write := jsonb_set(write, '{{0,16}}', write->0->1);
            write := jsonb_set(write, '{{0,21}}', to_jsonb(earlier.changes));
            write := jsonb_set(write, '{{0,24}}', coalesce(to_jsonb(earlier.attention), 'null'));
        END IF;
        RETURN QUERY SELECT * FROM quarterdeck.admit(
            of_run, fence, sent, entries, settlements, of_tool, write, claims);
    END $$;

    -- Also clears away old ones, and the turns of dead processes whose runs no one took up.
    CREATE FUNCTION quarterdeck.add_rejections(given jsonb, recent float8) RETURNS void
    LANGUAGE plpgsql AS $$
    DECLARE
        present float8 := {_NOW};
    BEGIN
        INSERT INTO quarterdeck.rejections
        SELECT r->>0, (r->>1)::float8, coalesce(r->>2, ''), (r->>3)::bigint
        FROM jsonb_array_elements(given) AS given (r) ON CONFLICT DO NOTHING;
        DELETE FROM quarterdeck.rejections WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM quarterdeck.rejections WHERE time <= present - recent
            FOR UPDATE SKIP LOCKED));
        DELETE FROM quarterdeck.turns WHERE mark = ANY(ARRAY(
            SELECT mark FROM quarterdeck.turns WHERE until <= present AND NOT EXISTS (
                SELECT FROM quarterdeck.runs WHERE runs.run_id = turns.run_id
                    AND runs.token = turns.token AND lease_until > present)
            FOR UPDATE SKIP LOCKED));
    END $$;
    """


def writes_json(rows: Sequence[WriteRow]) -> str:
    """The tags come straight after the columns that the ledger first had."""
    split = len(FIRST_WRITE_COLUMNS)
    return dumps([(*row[:split], tags_of(row), *row[split:]) for row in rows])


def claims_json(claims: Sequence[Claim]) -> str:
    return dumps([(c.bucket, str(c.amount), str(c.limit), c.per, c.approved) for c in claims])
