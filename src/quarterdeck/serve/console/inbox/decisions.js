// A person's decisions in this tab: sending each until it arrives, and following it to its end.

import { get, itemPath, pause, post, tell } from "../lib/api.js";
import { toast } from "../lib/dom.js";
import { argument, callerText, isReport, text, words } from "../lib/format.js";

const RETRIES_MS = [500, 1000, 2000, 4000], SLOWEST_LOOK_MS = 30_000;
const DECIDED = {
  approve: "Approved", reject: "Rejected", answer: "Answered",
  happened: "Marked as having happened", not_happened: "Marked as not having happened", resolve: "Marked as dealt with",
};
const CONFIRMED = { approve: "Confirmed", reject: "Declined" };
const OUTCOMES = {
  waiting: ["", "Not done yet"], ok: ["good", "Done"], duplicate: ["good", "Already done, so not repeated"],
  accepted: ["", "Accepted by the provider, and not final"], not_done: ["bad", "Not done"],
  withdrawn: ["warn", "Withdrawn for the customer, so not done"],
  stopped: ["bad", "Not done, because the run stopped"], needs_approval: ["", "Now waits for approval"],
  asked_again: ["warn", "Asked again"], in_doubt: ["bad", "In doubt"], denied: ["bad", "Denied, so not done"],
};

// After these, the call's end is up to another approver, or to its provider.
const GOES_ON = ["needs_approval", "asked_again", "accepted"];

const everyones = new WeakMap();

/**
 * Item id to `{item, action, state, found, later, problem, endedAt}`, oldest first. A state is "sending",
 * "counted", "lost" (to another's decision) or "unsent". `later` is the case of the last item about
 * the same call to be decided since. Each change fires "decision" with the id.
 */
export const decisionsOf = (me) => everyones.get(me) ?? everyones.set(me, new Map()).get(me);

/** When this person's last approval was answered. It is Infinity while one is on its way. */
export const lastApprovalAt = (me) =>
  Math.max(...[...decisionsOf(me).values()].filter((mine) => mine.action === "approve").map((mine) => mine.endedAt ?? Infinity));

/** Send `body` to the route `verb`. `action` is what the journal will call it. */
export async function decide(me, item, verb, body, action = verb) {
  const mine = { item: { ...item, args: { ...item.args, ...body.args } }, action, state: "sending" }, all = decisionsOf(me);
  all.delete(item.id);
  all.set(item.id, Object.assign(mine, { said: body.reason || body.text }));
  const change = (more) => {
    Object.assign(mine, more);
    if (me.gone.aborted) return;
    const { tone, line, isOver, needsOthers } = progress(mine);
    if ((isOver || needsOthers) && line !== mine.told) toast(`${subject(mine.item)}: ${(mine.told = line)}`, tone === "good" || !tone ? "" : "bad");
    tell("decision", item.id);
  };
  const warn = (event) => event.preventDefault();
  addEventListener("beforeunload", warn);
  change({});
  const outcome = await deliver(me, mine, verb, body);
  removeEventListener("beforeunload", warn);
  change({ ...outcome, endedAt: performance.now() });
  for (let wait = 400; !progress(mine).isOver && all.get(item.id) === mine && !me.gone.aborted; wait *= 1.5) {
    await rest(Math.min(wait, SLOWEST_LOOK_MS));
    change(await lookAgain(mine).catch(() => ({})));
  }
}

/** Wait, but no longer than until the person leaves this tab or comes back to it. */
async function rest(ms) {
  const over = new AbortController();
  await Promise.race([pause(ms), new Promise((wake) => document.addEventListener("visibilitychange", wake, { signal: over.signal }))]);
  over.abort();
}

/** Read the item that now stands for the call. */
async function lookAgain({ item, found, later }) {
  const id = (later ?? found)?.outcome?.item ?? later?.item.id ?? item.id, latest = await get(itemPath(id));
  if (id === item.id) return { found: latest };
  return latest.open ? {} : { later: latest };
}

// Sending again is safe, since an item is decided once. If an earlier try arrived, the case says so.
async function deliver(me, { item, action }, verb, body) {
  for (let tries = 0; ; tries++) {
    try {
      const refusal = await post(`${itemPath(item.id)}/${verb}`, body).then(() => null, (error) => {
        if (error.status !== 409) throw error;
        return error;
      });
      if (!refusal) return { state: "counted" };
      const found = await get(itemPath(item.id));
      const isMine = (found.decision?.by === me.person && found.decision.action === action) || (action === "approve" && found.item.approved_by.includes(me.person));
      if (isMine && tries > 0) return { state: "counted", found };
      return found.open ? { state: "unsent", problem: refusal.message } : { state: "lost", found };
    } catch (error) {
      if (error.mayPass && tries < RETRIES_MS.length) await pause(RETRIES_MS[tries]);
      if (!error.mayPass || tries === RETRIES_MS.length || me.gone.aborted) return { state: "unsent", problem: error.message };
    }
  }
}

/** How a decision stands, in a line. With `needsOthers` it waits for someone else, and it `isOver` once nothing more will come of it. */
export function progress({ item, action, state, found, later, problem }) {
  if (state === "sending") return { tone: "", line: "Sending…" };
  if (state === "unsent") return { tone: "bad", line: `Your decision was not confirmed. ${problem}`, isOver: true };
  if (state === "lost") return { tone: "bad", line: `Your decision did not count. ${verdict(found)}`, isOver: true };
  const did = `${named(item, action)}.`;
  if (["reject", "answer", "happened", "resolve"].includes(action)) return { tone: "", line: did, isOver: true };
  if (!found) return { tone: "", line: `${did} Not done yet.` };
  if (found.open) return { tone: "", line: `${did} It needs another approver.`, needsOthers: true };
  const last = later ?? found, became = last.outcome?.state, needsOthers = GOES_ON.includes(became);
  const then = outcome(last) ?? { tone: "warn", line: verdict(last) };
  const tone = action === "not_happened" && became === "not_done" ? "" : then.tone; // as was meant
  return { tone, line: `${did} ${then.line}`, needsOthers, isOver: became !== "waiting" && !needsOthers };
}

const named = (item, action) => (item.kind === "confirmation" && CONFIRMED[action]) || DECIDED[action] || words(action);

/** One decision of the journal, with its edit, reason, answer or result. */
export function decisionText(item, { action, by, args, reason, text: answer, result }) {
  const said = action === "approve" ? null : reason || answer || result;
  return `${named(item, action)} by ${by}${args ? `, with ${callerText(args)}` : ""}${said ? `: ${text(said)}` : "."}`;
}

/** Why a case is closed. */
export function verdict({ item, decision, outcome: became }) {
  if (decision) return decisionText(item, decision);
  if (isReport(item) || (item.kind === "in_doubt" && became)) return "This is no longer needed: later word of the write has come.";
  return item.expires_at && item.expires_at < Date.now() / 1000 ? "This request has expired." : "This is no longer needed: its run has moved on.";
}

/** What became of the call after the decision, if that is news. */
export function outcome({ outcome: became }) {
  if (!became) return null;
  const [tone, title] = OUTCOMES[became.state] ?? ["bad", `Not done (${words(became.state)})`];
  return { tone, line: became.detail == null || became.detail === "" ? `${title}.` : `${title}: ${text(became.detail).slice(0, 600)}` };
}

/** An item in a few words. */
export function subject({ tool, args, reason }) {
  const cut = (whole, most) => (whole.length > most ? `${whole.slice(0, most)}…` : whole);
  return tool ? `${tool} ${Object.entries(args).slice(0, 4).map((each) => cut(text(argument(...each)), 16)).join(" · ")}` : cut(reason, 50);
}
