// Talking to the server. URLs are relative, so the console works wherever it is mounted.

const CSRF = `quarterdeck-csrf:${location.pathname}`;
const BEGUN = `quarterdeck-sign-in:${location.pathname}`;
const UNREACHABLE = "The server cannot be reached.";
const GIVES_UP_AFTER_MS = 30_000;

// All tabs share the cookie. Each keeps the secret of the session that it shows, so the server
// refuses its changes once the cookie is another person's.
let csrf = null;

/** Fires "signed-out", "session-changed", and "outage" with what is down, or null. */
export const news = new EventTarget();
export const tell = (name, detail) => news.dispatchEvent(new CustomEvent(name, { detail }));

addEventListener("storage", ({ key }) => key === CSRF && tell("session-changed"));

const parseKeeping = (isKept) => (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && isKept(value) && JSON.rawJSON ? JSON.rawJSON(context.source) : value);

/** JSON.parse, but a number that JavaScript would round, such as a long id, keeps its digits. */
const parse = parseKeeping((n) => Number.isInteger(n) && !Number.isSafeInteger(n));

/** What a person typed as JSON. Its numbers are sent as they were typed. */
export const parseTyped = parseKeeping(() => true);

export function jsonOrText(typed) {
  try {
    return parseTyped(typed);
  } catch {
    return typed;
  }
}

/** Text stays text, however much it looks like a number. Only a JSON object is read as data. */
export const recordOrText = (typed) => (typed.trim().startsWith("{") ? jsonOrText(typed) : typed);

/** An error has the response's `status`. One that `mayPass` is worth another try. */
async function request(method, path, body, headers = {}) {
  let response, text;
  try {
    response = await fetch(path, {
      method,
      body: body && JSON.stringify(body),
      headers: { "Content-Type": "application/json", "X-CSRF-Token": csrf ?? "", ...headers },
      signal: AbortSignal.timeout(GIVES_UP_AFTER_MS),
    });
    text = await response.text();
  } catch {
    tell("outage", UNREACHABLE);
    throw Object.assign(new Error(UNREACHABLE), { mayPass: true });
  }
  const { status } = response;
  const data = text && response.headers.get("Content-Type")?.includes("json") ? parse(text) : null;
  const isDown = status >= 500 && !(data && path.startsWith("sign-in")); // that form says why itself
  tell("outage", isDown ? (data?.error === "Unavailable" ? data.detail : UNREACHABLE) : null);
  if (response.ok) return data;
  if (status === 401 && path !== "sign-in") tell("signed-out");
  if (status === 403 && !["sign-in", "api/me"].includes(path)) tell("session-changed"); // or its roles did
  throw Object.assign(new Error(data?.detail ?? `The server answered ${status}.`), { status, mayPass: status >= 500 });
}

export function url(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0));
  return `api/${path}${given.size ? `?${given}` : ""}`;
}

export const get = (path, query) => request("GET", url(path, query));
export const post = (path, body = {}, key) => request("POST", url(path), body, key && { "Idempotency-Key": key });

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
export const runPath = (id) => `runs/${encodeURIComponent(id)}`;
export const itemPath = (id) => `pending/${encodeURIComponent(id)}`;
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Who this browser is signed in as, if anyone. This tab acts for them once it calls `adopt`. */
export async function browserSession() {
  const secret = localStorage.getItem(CSRF); // read first: a newer cookie makes it useless, never another's
  const me = await get("me"), proof = me.csrf ?? secret;
  return proof === null ? null : { me, adopt: () => (csrf = proof) };
}

export async function signIn(proof) {
  localStorage.setItem(CSRF, (await request("POST", "sign-in", proof)).csrf);
}

/** The host of the server's sign-in provider, if it has one. */
export const provider = async () => (await request("GET", "sign-in")).provider;

export async function leaveForProvider() {
  const { url: there, verifier } = await request("POST", "sign-in/provider");
  sessionStorage.setItem(BEGUN, JSON.stringify({ verifier, page: location.hash }));
  location.assign(there);
}

/** Sign in with what the provider put in the URL, and go back to the page that was left. */
export function returnFromProvider() {
  const reply = Object.fromEntries(new URLSearchParams(location.search));
  const { verifier = "", page = "" } = JSON.parse(sessionStorage.getItem(BEGUN)) ?? {};
  sessionStorage.removeItem(BEGUN);
  history.replaceState(null, "", location.pathname + page);
  return signIn({ reply, verifier });
}

export async function signOut() {
  await request("DELETE", "api/session").catch((error) => {
    if (error.status !== 403) throw error; // with a stale CSRF token, signing in again is the cure
  });
  localStorage.removeItem(CSRF);
}

/** Call `look` now, then every few seconds while the tab is in view, until `signal` aborts. */
export function keepFresh(signal, seconds, look) {
  let timer;
  const again = async () => {
    if (signal.aborted) return;
    if (!document.hidden || !timer) await look().catch(() => {}); // the banner tells of a lost server
    clearTimeout(timer);
    timer = setTimeout(again, seconds * 1000);
  };
  document.addEventListener("visibilitychange", again, { signal });
  again();
}

/** Follow a run's events. A hidden tab lets go, since a browser has only six connections a host. */
export function follow(signal, runId, after, onEvent) {
  let source, timer;
  const connect = () => {
    source?.close();
    clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    source = new EventSource(`api/${runPath(runId)}/events?stay=true&after=${after}`);
    source.onmessage = (message) => {
      const event = parse(message.data);
      after = event.seq || after;
      onEvent(event);
    };
    source.onerror = () => {
      source.close();
      get("me").catch(() => {}); // finds out whether the server or the session is gone
      timer = setTimeout(connect, 1500);
    };
  };
  document.addEventListener("visibilitychange", connect, { signal });
  signal.addEventListener("abort", connect);
  connect();
}
