// One run, live: how it stands, what it has spent, and its timeline.

import { follow, get, newKey, post, runPath } from "../lib/api.js";
import { caseCard } from "../inbox/card.js";
import { button, field, fill, form, h, redraw } from "../lib/dom.js";
import { badge, callText, count, dollars, duration, number, tile, when, words } from "../lib/format.js";
import { timeline } from "./timeline.js";

const STOPPED = ["failed", "blocked", "budget_exhausted"], FINAL = ["completed", "cancelled"];
const LIMITS = ["max_model_calls", "max_tool_calls", "max_total_tokens", "max_input_tokens", "max_output_tokens", "max_cost", "max_depth", "deadline", "cost_guard"];

export async function runPage({ me, id, signal }) {
  const path = runPath(id), events = timeline(), cards = new Map();
  const [head, side, waits, next] = [h("header.run-head"), h("aside"), h(".waits"), h(".next")];
  let timer, latest = 0;

  async function look() {
    const turn = ++latest, run = await get(path);
    if (turn !== latest) return;
    redraw(head, [run.status, run.setback], () => heading(run, me, look));
    redraw(side, [run.usage, run.writes, run.problems], () => summary(run, events.route));
    redraw(next, [run.status, run.updated_at], () => [
      STOPPED.includes(run.status) && me.can("approve") && resumption(run, look),
      [...STOPPED, ...FINAL].includes(run.status) && run.origin === me.name && !me.ticket_box.samples_only && followUp(run, look),
    ]);
    await showWaits(run.pending);
    if (run.status === "queued") lookSoon(2000); // a setback leaves no event
  }

  function lookSoon(ms) {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || look().catch(() => {}), ms);
  }

  async function showWaits(pending) {
    if (!me.can("view") && !me.can("approve")) return;
    for (const [itemId, place] of cards) {
      if (!place.isConnected || pending.some((item) => item.id === itemId)) continue;
      place.remove();
      for (const card of waits.querySelectorAll(".case")) card.doze();
    }
    for (const item of pending) {
      if (cards.has(item.id)) continue;
      const place = waits.appendChild(h("div"));
      cards.set(item.id, place);
      try {
        fill(place, caseCard(await get(`pending/${item.id}`), me, { withRun: false }));
      } catch {
        cards.delete(item.id);
        place.remove();
      }
    }
  }

  await look();
  follow(signal, id, (event) => {
    events.add(event);
    if (event.seq) lookSoon(60);
  });
  return h(".run", head, h(".story", waits, h("section.card", h("h2.unseen", "Timeline"), events.list), next), side);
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
      h("p.line.muted", badge(run.status), h("code", run.run_id), h("span", "started ", when(run.created_at), run.origin && ` by ${run.origin}`)),
      run.setback && h("p.problem", `This server cannot advance the run, and will keep trying. ${run.setback}`)),
    place,
  ];
}

function summary({ usage, writes, problems }, route) {
  const agents = Object.entries(usage.by_agent).filter(([, spent]) => spent.model_calls);
  const tokens = (spent) => spent.input_tokens + spent.output_tokens;
  const section = (title, ...body) => h("section.card", h("h3", title), body);
  return [
    h("dl.tiles.card",
      tile("Tokens", number(tokens(usage)), usage.estimated && "partly estimated"),
      tile("Cost", dollars(usage.cost), usage.cost == null && "no price known"),
      tile("Working time", duration(usage.seconds)),
      tile("Model calls", number(usage.model_calls), count(usage.tool_calls, "tool call"))),
    section("Path through the team", route),
    writes.length > 0 && section("Written", h("ul.facts", writes.map((write) =>
      h("li", h("code", callText(write.tool, write.args).slice(0, 400)), h("small", write.approved_by ? `approved by ${write.approved_by}` : "allowed by policy"))))),
    problems.length > 0 && section("Not done", h("ul.facts", problems.map((problem) =>
      h("li", h("code", problem.subject), h("small", `${words(problem.outcome)}: ${problem.detail}`))))),
    agents.length > 0 && section("Tokens by agent", h(".bars", agents.map(([name, spent]) =>
      h(".bar", { "--share": tokens(spent) / (tokens(usage) || 1) }, h("span.clip", name), h("i"), h("span", number(tokens(spent))))))),
  ];
}

function resumption(run, look) {
  const name = h("select", LIMITS.map((limit) => h("option", { selected: run.reason.includes(limit) }, limit)));
  const amount = h("input", { type: "number", min: 0, step: "any" });
  const send = () => post(`${runPath(run.run_id)}/resume`, { limits: amount.value ? { [name.value]: amount.value } : {} }).then(look);
  return form(".card", send,
    run.status === "budget_exhausted" && h(".fields", field("Limit to raise", name), field("New value", amount)),
    h(".buttons", button(".primary", "Resume the run"), h("small", "Finished steps are not repeated.")));
}

function followUp(run, look) {
  const message = h("textarea", { required: true, rows: 2 }), key = newKey();
  const send = () => post(`${runPath(run.run_id)}/messages`, { input: message.value }, key).then(look);
  return form(".card", send, field("Continue the conversation", message), h(".buttons", button("", "Send")));
}
