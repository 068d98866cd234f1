// The parts that views are made of. Values reach the page as text nodes and attributes, never as markup.
import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";
import { useId } from "./vendor/hooks.js";
import { path, withQuery } from "./api.js";
import { clock, json, relative, reveal, words } from "./format.js";
import { refresh, route } from "./state.js";

export const html = htm.bind(h);

const TONES = {
  good: ["succeeded", "active", "delivered", "resolved", "happened", "up", "done", "answered", "serving"],
  bad: ["dead", "open", "down", "silent", "error", "failed", "timeout", "crash", "gone"],
  warn: ["escalated", "paused", "proposed", "retrying", "unknown", "late", "awaits an answer", "draining"],
  busy: ["queued", "running", "waiting"],
};
export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "idle";

const ICONS = {
  triggers: "M13 3 5 13.5h6L10 21l9-11h-6z",
  runs: "M3 12h4l3-7 4 14 3-7h4",
  sources: "M12 3v10m-4-4 4 4 4-4M4 14v4a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-4",
  cases: "M4 8h16v11H4zM9 8V5h6v3M4 13h16",
  approvals: "M12 3 5 6v6c0 4 3 7.5 7 9 4-1.5 7-5 7-9V6zM9 12l2 2 4-4",
  alerts: "M5 17h14c-1.2-1.2-1.5-3-1.5-6.5a5.5 5.5 0 0 0-11 0C6.5 14 6.2 15.8 5 17zM10 20.5h4",
  runners: "M4 5h16v6H4zM4 13h16v6H4zM7.5 8h.01M7.5 16h.01",
  pause: "M9 5v14M15 5v14",
  play: "M8 5v14l11-7z",
  replay: "M4 5v5h5M4.5 10A8 8 0 1 1 5 16",
  plus: "M12 5v14M5 12h14",
};
export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;
export const Logo = () => html`<img src=${document.querySelector("link[rel=icon]").href} alt="" width="28" height="28" />`;

export const Badge = ({ status, reason }) =>
  html`<span class="badge ${tone(status)}">${words(status)}${reason && `: ${words(reason)}`}</span>`;

export const Ago = ({ time, otherwise = "never" }) =>
  time
    ? html`<time datetime=${time} title=${clock(time, { second: "2-digit" })}>${relative(time)}</time>`
    : html`<span class="soft">${otherwise}</span>`;

export const At = ({ time }) =>
  html`<time datetime=${time} title=${time}>${clock(time, { weekday: undefined, second: "2-digit" })}</time>`;

export const RunLink = ({ id, children }) => html`<a href=${path`#/runs/${id}`}>${children ?? id}</a>`;
/** `#/triggers/new` is the form, so a trigger of that name needs a longer address. */
export const triggerLink = (name) => path`#/triggers/${name}` + (name === "new" ? "/page" : "");
export const runsLink = (filters) => withQuery("#/runs", filters);

/** `of` maps a label to its value. Those with no value are left out. */
export const Facts = ({ of }) => html`
  <dl class="facts">
    ${Object.entries(of).map(([label, value]) => (value || value === 0) && html`<div key=${label}><dt>${label}</dt><dd>${value}</dd></div>`)}
  </dl>`;

/** A hundred lines to a piece, so that the browser lays out only those in view. */
function inPieces(text) {
  const pieces = text.match(/(?:.*\n|.+){1,100}/g) ?? [];
  return pieces.length > 1 ? pieces.map((piece) => html`<span class="piece">${piece}</span>`) : text;
}

export const Text = ({ label, whole, children }) =>
  html`<pre class=${whole && "whole"} tabindex="0" role="group" aria-label=${label}>${inPieces(reveal(children.replaceAll("\r\n", "\n")))}</pre>`;
export const Json = ({ value, ...rest }) => html`<${Text} ...${rest}>${json(value)}<//>`;

export const Value = ({ value, ...rest }) =>
  typeof value === "string" ? html`<${Text} ...${rest}>${value}<//>` : html`<${Json} value=${value} ...${rest} />`;

/** The API leaves out what would not fit in a reply. */
export const Omitted = ({ of }) =>
  of.omitted && html`<p class="note warn">Too large to show: ${of.omitted.join(", ")}.</p>`;

export const Header = ({ title, back, about, children }) => html`
  <header class="heading">
    <div class="stack tight">
      ${back && html`<a class="back plain small" href="#/${back.toLowerCase()}"><span aria-hidden="true">← </span>${back}</a>`}
      <h1>${title}</h1>
      ${about && html`<p class="soft">${about}</p>`}
    </div>
    <div class="row">${children}</div>
  </header>`;

export const Section = ({ title, aside, children }) =>
  html`<section class="panel stack"><div class="row apart"><h2>${title}</h2>${aside}</div>${children}</section>`;

export const Empty = ({ title, children }) => html`<p class="empty"><strong>${title}</strong>${children}</p>`;
export const Problem = ({ error }) => error && html`<p class="note bad problem" role="alert">${error.message}</p>`;

/** Shows what `useLive` answered: a placeholder, a failure, or `children(data)`. */
export function Loaded({ live: { data, error }, children }) {
  return html`
    ${
      error &&
      html`
      <div class="note bad row apart" role="alert">
        <span>${error.message}${data && " What you see may be out of date."}</span>
        <button onClick=${refresh}>Try again</button>
      </div>`
    }
    ${data ? children(data) : !error && html`<div class="loading" role="status"><span class="unseen">Loading</span></div>`}`;
}

/** This page's address, with some of its query changed. */
export const here = (changes) =>
  withQuery(location.hash.split("?")[0] || "#/", { ...route().query, cursor: null, ...changes });

export function Pager({ next }) {
  const { cursor } = route().query;
  return (
    (next || cursor) &&
    html`
    <nav class="row apart" aria-label="Pages">
      <span>${cursor && html`<a class="button" href=${here()}>Newest</a>`}</span>
      ${next && html`<a class="button" href=${here({ cursor: next })}>Older</a>`}
    </nav>`
  );
}

/** `tabs` is a list of [label, address, whether it is the one shown]. */
export const Tabs = ({ label, tabs }) => html`
  <nav class="tabs" aria-label=${label}>
    ${tabs.map(([text, href, current]) => html`<a href=${href} aria-current=${current ? "true" : null}>${text}</a>`)}
  </nav>`;

export function Field({ label, hint, as = "input", children, ...control }) {
  const id = useId();
  return html`
    <div class="field">
      <label for=${id}>${label}</label>
      <${as} id=${id} aria-describedby=${hint && `${id}-hint`} ...${control}>${children}<//>
      ${hint && html`<p class="soft small" id="${id}-hint">${hint}</p>`}
    </div>`;
}

export const options = (names) => names.map((name) => html`<option key=${name} value=${name}>${name}</option>`);
export const EXACT = { autocapitalize: "off", autocorrect: false, autocomplete: "off", spellcheck: false };
