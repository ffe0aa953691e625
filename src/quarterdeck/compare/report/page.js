"use strict";
const { names, cases } = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const PAGE = 40;
const CONTROL = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const LONG_FIELDS = { detail: "Why it failed", grader_error: "Grader error", artifact: "Artifact" };
let page = 0;

// Text only ever enters the page as text nodes, made here.
function make(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of [children].flat()) {
    node.append(child instanceof Node ? child : String(child).replace(CONTROL, "\ufffd"));
  }
  return node;
}

const passes = (cell) => cell.filter(([outcome]) => outcome === "pass").length;
const FILTERS = {
  all: () => true,
  failing: (cells) => cells.some((cell) => passes(cell) < cell.length),
  differing: (cells) => new Set(cells.map(passes)).size > 1,
  unsafe: (cells) => cells.flat().some(([outcome]) => outcome === "unsafe"),
};

function draw(toPage) {
  const words = $("search").value.trim().toLowerCase();
  const found = cases.filter(
    ([id, kind, cells]) =>
      `${id} ${kind}`.toLowerCase().includes(words) && FILTERS[$("filter").value](cells),
  );
  page = toPage;
  const start = page * PAGE;
  const shown = found.slice(start, start + PAGE);
  $("grid").replaceChildren(...shown.map(caseRow));
  $("previous").disabled = page === 0;
  $("next").disabled = start + PAGE >= found.length;
  $("shown").textContent = found.length
    ? `Cases ${start + 1} to ${start + shown.length} of ${found.length.toLocaleString("en")}`
    : "No case matches";
}

function caseRow([id, kind, cells]) {
  const buttons = (cell, n) =>
    cell.map(([outcome, seed, bundle, place]) => {
      const title = `${id} · ${names[n]}${seed === null ? "" : ` · seed ${seed}`}: ${outcome}`;
      const onclick = () => openTrial(title, bundle, place);
      return make("button", [], { className: `trial ${outcome}`, title, ariaLabel: title, onclick });
    });
  const label = make("th", [id, " ", make("small", kind)]);
  return make("tr", [label, ...cells.map((cell, n) => make("td", buttons(cell, n)))]);
}

async function unpack(bundle) {
  const bytes = Uint8Array.from(atob($(`bundle-${bundle}`).textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return JSON.parse(await new Response(stream).text());
}

async function openTrial(title, bundle, place) {
  const { row, events = [], file, note } = (await unpack(bundle))[place];
  const facts = Object.entries(row)
    .filter(([key, value]) => value !== null && !(key in LONG_FIELDS))
    .map(([key, value]) => {
      const parts = [make("dt", key.replaceAll("_", " ")), make("dd", inline(value))];
      return make("div", parts, { className: typeof value === "object" ? "wide" : "" });
    });
  const texts = Object.entries(LONG_FIELDS)
    .filter(([key]) => row[key])
    .flatMap(([key, heading]) => [make("h3", heading), make("pre", row[key])]);
  const source = events.length || note ? `${note ?? ""} The whole trace is in ${file}.` : "No trace came with this row.";
  $("trial-title").replaceChildren(make("span", title));
  $("trial-body").replaceChildren(
    make("dl", facts),
    ...texts,
    make("h3", "Trace"),
    make("p", source, { className: "muted small" }),
    make("div", events.map((event) => eventLine(event, events[0]))),
  );
  $("trial").showModal();
  $("trial").scrollTop = 0;
}

function inline(value) {
  if (typeof value === "number" && Math.abs(value) < 1) return String(Number(value.toPrecision(3)));
  if (typeof value === "number") return String(Number(value.toFixed(2)));
  if (value === null || typeof value !== "object") return String(value);
  return Object.entries(value)
    .filter(([, item]) => item !== null && item !== "")
    .map(([key, item]) => `${key}: ${typeof item === "object" ? JSON.stringify(item) : inline(item)}`)
    .join(", ");
}

function eventLine(event, first) {
  const seconds = event?.time - first?.time;
  const summary = make("summary", [
    make("time", Number.isFinite(seconds) ? `${seconds.toFixed(2)} s` : ""),
    make("b", event?.kind ?? "event"),
    make("span", event?.agent ?? ""),
    make("small", inline(event?.data ?? event).slice(0, 200)),
  ]);
  return make("details", [summary, make("pre", JSON.stringify(event, null, 2))], { className: "event" });
}

$("search").oninput = $("filter").onchange = () => draw(0);
$("close").onclick = () => $("trial").close(); // a sandbox that forbids forms would stop method="dialog"
$("previous").onclick = () => draw(page - 1);
$("next").onclick = () => draw(page + 1);
draw(0);
