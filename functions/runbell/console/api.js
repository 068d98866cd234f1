// The token, and calls to /v1.
const KEY = `runbell:${location.pathname}`;
const ROOT = new URL("v1", location.href).href;
const PATIENCE = 35_000;
const BUSY = [429, 500, 502, 503];
const PAUSES = [300, 1000, 3000];

const stored = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
// Another tab can change what is stored, and this one must go on acting only on the workspace that it shows.
let held = stored();

export const session = {
  token: () => held,
  keep(token, remember) {
    sessionStorage.removeItem(KEY);
    (remember ? localStorage : sessionStorage).setItem(KEY, (held = token));
  },
  forget() {
    sessionStorage.removeItem(KEY);
    localStorage.removeItem(KEY);
    held = null;
  },
  /** If another tab has replaced or removed the token that this one holds, lets go of it and says so. */
  lapse() {
    if (!held || held === stored()) return false;
    held = null;
    return true;
  },
};

/** A tag for paths: whatever is put into one stays a single segment. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(place, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${place}?${new URLSearchParams(given)}` : place;
}

/** A JavaScript number would round an id of 19 digits, and make a whole number of `1.0`. */
const wouldChange = (value, source) =>
  Math.abs(value) > Number.MAX_SAFE_INTEGER || (Number.isInteger(value) && source !== String(value));

const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && wouldChange(value, context.source) ? JSON.rawJSON(context.source) : value,
  );

/** What a person typed into a field. */
export function jsonOf(text, label, otherwise) {
  try {
    return text.trim() ? parse(text) : otherwise;
  } catch (error) {
    throw new Error(`${label} is not JSON: ${error.message}`);
  }
}

/** A read is made again when the gateway says that it, or Lambda behind it, has no room. */
export async function call(method, place, body, { token = session.token(), key } = {}) {
  for (const pause of method === "GET" ? PAUSES : []) {
    try {
      return await callOnce(method, place, body, token);
    } catch (error) {
      if (!error.busy) throw error;
      await new Promise((done) => setTimeout(done, pause * (0.5 + Math.random())));
    }
  }
  return callOnce(method, place, body, token, key);
}

async function callOnce(method, place, body, token, key) {
  const doubt = method === "GET" ? "" : " The change may have been made: look before you try again.";
  let reply, text;
  try {
    reply = await fetch(ROOT + place, {
      method,
      headers: {
        Authorization: `Bearer ${token}`,
        ...(body && { "Content-Type": "application/json" }),
        ...(key && { "Idempotency-Key": key }),
      },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.timeout(PATIENCE),
    });
    text = await reply.text();
  } catch {
    throw failure("Runbell did not answer. Check your connection.", doubt);
  }
  if (reply.ok) return parse(text);
  if (reply.status === 401 && token === session.token()) dispatchEvent(new Event("runbell:refused"));
  const said = complaint(text);
  const busy = said === null && BUSY.includes(reply.status);
  throw failure(said ?? `Runbell answered ${reply.status}.`, reply.status < 500 ? "" : doubt, { status: reply.status, busy });
}

/** `inDoubt` is set if the request may have done its work. `plain` is the message without a word of that. */
const failure = (plain, doubt, more) =>
  Object.assign(new Error(doubt ? plain.replace(/\.?$/, ".") + doubt : plain), { plain, inDoubt: Boolean(doubt), ...more });

function complaint(text) {
  try {
    return JSON.parse(text).error.message;
  } catch {
    return null; // It is the gateway's answer, not the API's.
  }
}

/** An `Idempotency-Key` for one dialog: to press again after a lost reply is then to get the same run. */
export const newKey = () => String(Math.random());

export const get = (place, query) => call("GET", withQuery(place, query));
export const post = (place, body = {}, key = undefined) => call("POST", place, body, { key });

/** Up to `pages` pages of a list, as one. `next` is set if there is more. */
export async function gather(place, query, pages = 5) {
  const items = [];
  let next = null;
  do {
    const page = await get(place, { limit: 100, ...query, cursor: next });
    items.push(...page.items);
    next = page.next;
  } while (next && --pages);
  return { items, next };
}
