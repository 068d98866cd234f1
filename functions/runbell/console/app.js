// The shell: signing in, navigation, and the pause of the whole workspace.
import { render } from "./vendor/preact.js";
import { useLayoutEffect, useRef, useState } from "./vendor/hooks.js";
import { get, session } from "./api.js";
import { Overlays } from "./dialogs.js";
import { orMore, reveal, sentence } from "./format.js";
import { Me, route, useEvent, useLive } from "./state.js";
import { Empty, html, Icon, Loaded, Logo } from "./ui.js";
import { Alert, Alerts } from "./views/alerts.js";
import { Cases } from "./views/cases.js";
import { Approvals, QuestionsPage } from "./views/decisions.js";
import { Events } from "./views/events.js";
import { Job, Jobs } from "./views/job.js";
import { PauseButton, PauseNote } from "./views/pauses.js";
import { Run } from "./views/run.js";
import { Runners } from "./views/runners.js";
import { Runs } from "./views/runs.js";
import { SignIn } from "./views/signin.js";
import { Source, Sources } from "./views/sources.js";
import { Trigger } from "./views/trigger.js";
import { Triggers } from "./views/triggers.js";

// Each section's list, then its page for one thing.
const SECTIONS = new Map([
  ["triggers", [Triggers, Trigger]],
  ["runs", [Runs, Run]],
  ["sources", [Sources, Source]],
  ["events", [Events, Events]],
  ["jobs", [Jobs, Job]],
  ["cases", [Cases, Cases]],
  ["approvals", [Approvals, Approvals]],
  ["questions", [QuestionsPage, QuestionsPage]],
  ["runners", [Runners, Runners]],
  ["alerts", [Alerts, Alert]],
]);
// Sections that share another's place in the navigation.
const UNDER = new Map([
  ["questions", "approvals"],
  ["events", "sources"],
  ["jobs", "triggers"],
]);

/** Takes `#token=` out of the address and of the tab's history. */
function arrive() {
  const [, token] = location.hash.match(/^#token=(.*)/s) ?? [];
  if (token !== undefined) {
    history.replaceState(null, "", `${location.pathname}#/`);
    session.keep(new URLSearchParams(`t=${token.replaceAll("+", "%2B")}`).get("t"), false);
  }
  return { ...route(), token: session.token() };
}

function App() {
  const [at, setAt] = useState(arrive);
  const leave = (why) => {
    session.forget();
    setAt({ ...arrive(), why });
  };
  useEvent("hashchange", () => setAt(({ why }) => ({ ...arrive(), why })));
  useEvent("runbell:refused", () => leave(new Error("Your token is unknown, expired or revoked. Sign in again.")));
  useEvent("storage", () => {
    const why = new Error("Another tab has signed out, or signed in with another token. Sign in again to go on here.");
    if (session.lapse()) setAt({ ...arrive(), why });
  });
  if (!at.token) return html`<${SignIn} why=${at.why} workspace=${at.query.workspace} onDone=${() => setAt(arrive())} />`;
  return html`<${Shell} key=${at.token} ...${at} onSignOut=${() => leave()} onSwitch=${() => setAt({ ...at, token: null })} /><${Overlays} />`;
}

function Shell({ parts: [section = "triggers", ...rest], query, onSignOut, onSwitch }) {
  const live = useLive("me", () => get("/me"));
  const me = live.data,
    main = useRef(),
    place = [section, ...rest].join("/");
  const View = SECTIONS.get(section)?.[rest.length ? 1 : 0] ?? Lost;
  useLayoutEffect(() => {
    document.title = [rest.at(-1), sentence(section), me?.workspace, "Runbell"].filter(Boolean).join(" · ");
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place, query.cursor, !me]);
  if (!me) {
    return html`
      <main class="signin"><div class="stack">
        <${Loaded} live=${live} />${live.error && html`<button onClick=${onSignOut}>Sign out</button>`}
      </div></main>`;
  }
  if (query.workspace && query.workspace !== me.workspace) return html`<${Elsewhere} wanted=${query.workspace} me=${me} onSwitch=${onSwitch} />`;
  return html`
    <${Me.Provider} value=${me}>
      <header class="top">
        <button class="skip" onClick=${() => main.current.focus()}>Skip to the page</button>
        <a class="brand plain" href="#/"><${Logo} /><strong>Runbell</strong><span class="soft clip">${me.workspace}</span></a>
        <${Navigation} current=${UNDER.get(section) ?? section} />
        <div class="account">
          <${PauseButton} place="" what="everything" pause=${me.pause} label=${me.pause ? "Resume all" : "Pause all"} />
          <button class="quiet" title="Signed in as ${me.name}: ${me.scopes.join(", ")}" onClick=${onSignOut}>Sign out</button>
        </div>
      </header>
      <main class="page" ref=${main} tabindex="-1">
        ${!me.scopes.includes("operate") && html`<${CannotOperate} ...${me} />`}
        <${PauseNote} what="Everything is paused" pause=${me.pause} />
        <${View} key=${place} parts=${rest} query=${query} />
      </main>
    <//>`;
}

const Elsewhere = ({ wanted, me, onSwitch }) => html`
  <main class="signin"><div class="panel stack">
    <h1>This link is for another workspace</h1>
    <p role="alert">It is about <strong>${reveal(wanted)}</strong>, and you are signed in to <strong>${me.workspace}</strong>.</p>
    <button class="primary" onClick=${onSwitch}>Sign in with another token</button>
    <a class="button" href="#/">Stay in this workspace</a>
  </div></main>`;

const CannotOperate = ({ name, scopes }) => html`
  <p class="note idle small">
    <strong>${scopes.includes("approve") ? "You can only read, approve and answer." : "This sign-in is read-only."}</strong>
    ${" "}To replay, dismiss or pause, use a token with the operate scope, which <code>${name}</code> lacks.
  </p>`;

function Navigation({ current }) {
  const { data = {} } = useLive("waiting", async () => {
    const { alerts, proposals, questions, dead_deliveries: dead } = await get("/counts");
    return { alerts: [alerts], approvals: [proposals, questions, dead] };
  });
  // Most workspaces have no runner, and a phone has little room.
  const runners = useLive("any runner", () => get("/runners", { limit: 1 }), () => 60_000);
  const isShown = (name) => !UNDER.has(name) && (name !== "runners" || name === current || runners.data?.items.length > 0);
  const tally = (name, tallies = []) =>
    tallies.some(({ count }) => count > 0) &&
    html`
    <span class="tally ${name === "alerts" ? "bad" : "warn"}">${orMore(tallies)}<span class="unseen"> open</span></span>`;
  return html`
    <nav class="sections" aria-label="Sections">
      ${[...SECTIONS.keys()].filter(isShown).map(
        (name) => html`
        <a href="#/${name}" aria-current=${name === current ? "page" : null}>
          <${Icon} name=${name} />${sentence(name)}${tally(name, data[name])}
        </a>`,
      )}
    </nav>`;
}

const Lost = () =>
  html`<h1>Not found</h1><${Empty} title="The console has no such page."><a href="#/">See the triggers</a><//>`;

render(html`<${App} />`, document.getElementById("app"));
