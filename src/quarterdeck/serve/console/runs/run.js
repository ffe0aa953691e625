// One run, live: how it stands, what its whole conversation has spent and written, and its timeline.

import { caseCard } from "../inbox/card.js";
import { decisionsOf } from "../inbox/decisions.js";
import { follow, get, keepFresh, newKey, news, pause, post, runPath } from "../lib/api.js";
import { arrange, button, field, fill, form, h, loading, notLoaded, redraw } from "../lib/dom.js";
import { STATUSES, atLeast, badge, callText, count, duration, noPrice, number, tile, value, when, words } from "../lib/format.js";
import { deliberate, doze, hushIfTypingIn } from "../lib/keys.js";
import { outcomeBadge, writeHistory } from "../lib/ledger.js";
import { callerLinks } from "../lib/list.js";
import { timeline } from "./timeline.js";

const STOPPED = ["failed", "blocked", "budget_exhausted"], FINAL = ["completed", "cancelled"];
const BETWEEN_LOOKS_MS = 150;

export function runPage({ me, id }) {
  const rows = timeline(id), cards = new Map(), messages = new Set(), opened = new Set();
  const [head, side, stop, waits, next] = [h(".run-head", loading()), h("aside"), h(".stop"), h(".waits"), h(".next")];
  const story = h(".story", { hidden: true }, stop, waits, h("section.card", h("h2.unseen", "Timeline"), rows.list), next);
  let seq = 0, status, looking, isBehind = false;

  /** Read what is new. Calls made meanwhile share one more reading. */
  function look() {
    isBehind = true;
    return (looking ??= (async () => {
      try {
        for (; isBehind; await pause(BETWEEN_LOOKS_MS)) {
          isBehind = false;
          draw(await get(`timelines/${encodeURIComponent(id)}`, { after: seq }));
        }
      } catch (error) {
        if (!error.mayPass && !error.status) reportError(error);
        isBehind = Boolean(error.mayPass);
        if (!seq) fill(head, notLoaded("This run", error));
      } finally {
        looking = null;
      }
    })());
  }

  function draw({ route, conversation, ledger, limit, reported, standing, ...latest }) {
    const run = { ...latest.run, limit, standing };
    [seq, status, story.hidden] = [latest.seq, run.status, false];
    rows.show(latest.rows, { mayFork: me.isStaff && me.takes_runs && run.team === me.team });
    for (const row of latest.rows) if (row.kind === "message") messages.add(row.seq);
    redraw(head, [standing, run.setback, run.reason, run.notice], () => heading(run, me, look));
    if (me.isStaff) redraw(side, [conversation, ledger, route], () => summary(conversation, ledger, route, opened));
    redraw(stop, STOPPED.includes(status) && [run.reason, run.updated_at, limit], () => STOPPED.includes(status) && stopped(run, me, look));
    const mayContinue = [...STOPPED, "completed"].includes(status) && run.origin === me.name && !me.ticket_box.samples_only;
    redraw(next, mayContinue && messages.size, () => {
      hushIfTypingIn(next);
      return mayContinue && followUp(run, look);
    });
    if (me.isStaff) showWaits([...reported, ...run.pending]);
  }

  // A card that this person decided stays, to say what came of it.
  function showWaits(pending) {
    const before = [...cards.keys()].join();
    for (const [itemId, card] of cards) {
      if (decisionsOf(me).has(itemId) || pending.some((item) => item.id === itemId)) continue;
      hushIfTypingIn(card.element);
      cards.delete(itemId);
    }
    for (const item of pending) if (!cards.has(item.id)) cards.set(item.id, caseCard(item, me, { withRun: false }));
    arrange(waits, [...cards.values()].map((card) => card.element));
    if ([...cards.keys()].join() !== before) doze(waits);
    refreshCards();
  }

  const refreshCards = () => Promise.all([...cards.values()].map((card) => card.refresh()));

  function live(signal) {
    let isFollowing = false;
    news.addEventListener("decision", ({ detail }) => {
      cards.get(detail)?.draw();
      if (cards.has(detail)) doze(waits); // the cards below it have moved
    }, { signal });
    keepFresh(signal, 2, refreshCards);
    keepFresh(signal, 2, async () => {
      if (!seq || isBehind || ["queued", "running"].includes(status)) await look(); // not every change leaves an event
      if (!seq || isFollowing) return;
      isFollowing = true;
      follow(signal, id, seq, (event) => (event.kind === "text" ? rows.write(event.key, event.data.text) : look()));
    });
  }

  return { element: h(".run", head, story, side), live };
}

function heading(run, me, look) {
  const mayCancel = !FINAL.includes(run.status) && (me.can("approve") || run.origin === me.name);
  const place = h(".end");
  const offer = () => fill(place, button("", "Cancel run", confirm));
  function confirm() {
    fill(place, form("", () => post(`${runPath(run.run_id)}/cancel`).then(look),
      h(".buttons", button(".primary.danger", "Cancel it for good"), button("", "Keep it", offer, "Esc"))));
    place.querySelector("[data-key=Esc]").focus();
  }
  if (mayCancel) offer();
  return [
    h("div", h("h1.clip", run.preview || run.run_id),
      h("p.line.muted", badge(run.standing), run.caller != null && h("span", callerLinks("runs", run.caller, { withNames: true })), h("code", run.run_id),
        h("span", "started ", when(run.created_at), run.origin && ` by ${run.origin}`)),
      run.status === "paused" && (me.isStaff ? !run.pending.length && h("p", run.reason) : h("p", run.notice)),
      run.setback && h("p.trouble", `This server cannot advance the run, and will keep trying. ${run.setback}`)),
    place,
  ];
}

function summary({ messages, usage, known_cost, unpriced_calls, problems, receipts }, ledger, route, opened) {
  const agents = Object.entries(usage.by_agent).filter(([, spent]) => spent.model_calls);
  const tokens = (spent) => spent.input_tokens + spent.output_tokens;
  const section = (title, ...body) => h("section.card", h("h3", title), body);
  return [
    section(messages > 1 ? `All ${messages} messages` : "Spend", h("dl.tiles",
      tile("Tokens", number(tokens(usage)), usage.estimated && "partly estimated"),
      tile("Cost", atLeast(known_cost, unpriced_calls), noPrice(unpriced_calls)),
      tile("Working time", duration(usage.seconds)),
      tile("Model calls", number(usage.model_calls), count(usage.tool_calls, "tool call")))),
    section("Path through the team", h("ol.route", route.map(({ name, is_person }) => h(is_person ? "li.person" : "li", h("span", name))))),
    ledger.length > 0 && section("Writes", h("ul.facts", ledger.map((write) =>
      h("li", h("code", callText(write.tool, write.args).slice(0, 400)),
        h("p.line", outcomeBadge(write), h("small", write.approvers.length ? `approved by ${write.approvers.join(", ")}` : "allowed by policy")),
        writeHistory(write, opened))))),
    problems.length > 0 && section("Not done", h("ul.facts", problems.map((problem) =>
      h("li", h("code", problem.subject), h("small", messages > 1 && `In message ${problem.message}, `, `${words(problem.outcome)}: ${problem.detail}`))))),
    receipts.length > 0 && section("Receipts to the customer", h("ul.facts", receipts.map(({ message, text }) =>
      h("li", messages > 1 && h("small", `After the answer to message ${message}`), value(text))))),
    agents.length > 0 && section("Tokens by agent", h(".bars", agents.map(([name, spent]) =>
      h(".bar", { "--share": tokens(spent) / (tokens(usage) || 1) }, h("span.clip", name), h("i"), h("span", number(tokens(spent))))))),
  ];
}

/** Why the run stopped, and the way on. Only the limit that stopped it is offered. */
function stopped({ run_id, status, reason, limit }, me, look) {
  const raised = limit && h("input", { type: "number", min: limit.value, step: "any", required: true });
  const resume = deliberate("Resume the run", () => element.reportValidity() && element.attempt(() =>
    post(`${runPath(run_id)}/resume`, { limits: limit ? { [limit.name]: raised.value } : {} }).then(look)));
  const advice = status === "budget_exhausted" && !limit
    ? "No limit of the run can help: this cap is set in the team's code. Resume once it has been raised there." : "Finished steps are not repeated.";
  const element = form(`.card.${status}`, () => resume.focus(), h("h2", STATUSES[status]), value(reason),
    me.can("approve") && [limit && field(`Raise ${limit.name} to`, raised, `it is ${limit.value}`), h(".buttons", resume, h("small", advice))]);
  return element;
}

function followUp(run, look) {
  const message = h("textarea", { required: true, rows: 2 }), key = newKey();
  const send = () => post(`${runPath(run.run_id)}/messages`, { input: message.value }, key).then(look);
  return form(".card", send, field("Continue the conversation", message), h(".buttons", button("", "Send")));
}
