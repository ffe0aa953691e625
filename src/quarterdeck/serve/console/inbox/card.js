// One pending item as a card: what is known of it, and how it is settled or what came of it.

import { get, itemPath } from "../lib/api.js";
import { fill, h, loading, notLoaded, redraw } from "../lib/dom.js";
import { doze, hushIfTypingIn } from "../lib/keys.js";
import { decide, decisionsOf, lastApprovalAt, outcome, progress, verdict } from "./decisions.js";
import { details, isOver } from "./details.js";
import { controlsFor } from "./forms.js";

const FRESH_MS = 1500, UNWATCHED_MS = 4000;

/**
 * The call is shown at once, from `item`, and can be rejected at once. Approving is held until the
 * rest of the case has been loaded and shown, and while its allowances' figures may be out of date.
 * `ondecide` is called as a decision leaves.
 */
export function caseCard(item, me, { withRun, ondecide, found = null }) {
  const top = h(".top"), status = h("div"), notice = h(".notice"), place = h(".controls");
  const element = h(`article.card.case.${item.kind}`, { tabindex: -1, "aria-label": "The item to decide" }, top, status, h(".actions", notice, place));
  let problem, gist, askedAt = -Infinity, loadedAt = found ? performance.now() : -Infinity;
  let heardAt = loadedAt, watchedSince = -Infinity, wasHeld = true;

  /** Whether its allowances were read before this person's last approval, or before it was left unwatched. */
  const isStale = () => Boolean(found?.allowances) && loadedAt < Math.max(watchedSince, lastApprovalAt(me));

  const controls = controlsFor({
    item, element,
    parameters: () => found?.parameters,
    decide(...decision) {
      decide(me, item, ...decision);
      ondecide?.(item.id);
    },
  });

  function draw() {
    const mine = decisionsOf(me).get(item.id);
    if (mine?.found && !mine.found.open && (found?.open ?? true)) found = mine.found;
    const before = gist;
    gist = gistOf(found);
    const isHeld = !found || isStale();
    element.toggleAttribute("data-held", isHeld);
    redraw(top, [gist, found?.allowances], () => details(found ?? { item }, withRun));
    redraw(status, [Boolean(found), isHeld, problem?.message], () => isHeld && (problem ? notLoaded("The rest of this case", problem) : !found && loading()));

    const isClosed = found?.open === false, isSent = mine?.state === "sending" || (mine?.state === "counted" && loadedAt < mine.endedAt);
    const bar = isSent ? progress(mine).line : barTo(me, found?.item ?? item, found);
    element.classList.toggle("barred", Boolean(bar)); // which leaves only rejecting
    const wasShown = controls.isConnected;
    if (isClosed || isSent || !me.can("approve")) {
      if (!isSent) hushIfTypingIn(place);
      if (place.contains(document.activeElement)) element.focus({ preventScroll: true });
      fill(place);
    } else if (!place.firstChild) fill(place, controls);
    redraw(notice, [isClosed && found, bar, mine?.state], () =>
      isClosed ? closed(found, mine) : bar ? h("p.muted", bar) : mine?.state === "unsent" && h("p.trouble", { role: "alert" }, progress(mine).line));
    if (gist !== before || !wasShown || isHeld !== wasHeld) doze(element);
    wasHeld = isHeld;
  }

  /** Read the case again, unless that was done a moment ago or nothing more can come of it. */
  async function refresh() {
    const now = performance.now(), isSettled = found && !found.open && !["waiting", "accepted", "stopped", "in_doubt"].includes(found.outcome?.state);
    if (isSettled || (now - askedAt < FRESH_MS && !problem && !isStale())) return;
    if (now - Math.max(heardAt, askedAt) > UNWATCHED_MS) watchedSince = now;
    askedAt = now;
    if (isStale()) draw();
    try {
      const latest = await get(itemPath(item.id));
      if (now > loadedAt) [found, loadedAt, problem] = [latest, now, null];
    } catch (error) {
      problem = error;
    }
    heardAt = performance.now();
    draw();
  }

  draw();
  return { element, draw, refresh };
}

/** What a person must have had time to see. An allowance's use moves all day, as does an expiry in a freeze. */
const gistOf = (found) =>
  JSON.stringify(found && { ...found, item: { ...found.item, expires_at: null }, allowances: found.allowances?.map(isOver) });

/** Why this person cannot approve, if so. */
function barTo(me, { kind, role, approvals, approved_by }, found) {
  if (!me.can("approve")) return "Deciding needs a token with the role approve.";
  if (role && !me.approver_roles.includes(role)) return `${kind === "in_doubt" ? "Settling" : "Approving"} this needs the role ${role}, which you do not have.`;
  const isOwn = found && [found.origin, ...found.submitters].includes(me.person);
  if (isOwn && kind === "approval" && (role || approvals > 1)) return "You submitted this run, so someone else must approve it.";
  return approved_by.includes(me.person) && "You have approved this. It waits for another approver.";
}

function closed(found, mine) {
  const then = outcome(found), next = found.outcome?.item;
  return [
    mine?.state === "lost" && h("p.trouble", { role: "alert" }, "Your decision did not count."),
    h("p.settled", verdict(found)),
    then && h(`p.outcome.${then.tone}`, { role: "status" }, then.line, next && [" ", h("a", { href: `#/inbox/${encodeURIComponent(next)}` }, "Open the new item")]),
  ];
}
