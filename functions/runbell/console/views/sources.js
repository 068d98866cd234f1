// Sources, with what they took in and refused, and the monitors of jobs that run elsewhere.
import { gather, get, path } from "../api.js";
import { legible, number } from "../format.js";
import { useLive } from "../state.js";
import { Ago, Badge, Empty, Facts, Header, html, Loaded, Pager, Section, triggerLink } from "../ui.js";
import { EventRow } from "./events.js";

// Each count of a source: its label, and its noun for one and for many.
const COUNTS = [
  ["rejections", "Refused", "request", "requests"],
  ["bad_items", "Dropped", "bad item", "bad items"],
  ["failed_passes", "Failed", "pass", "passes"],
  ["never_arrived", "Found items missing", "time", "times"],
];
const KINDS = { failed_pass: "Failed pass", bad_item: "Bad item", never_arrived: "Never arrived" };

export function Sources() {
  const sources = useLive("sources", () => gather("/sources")),
    monitors = useLive("monitors", () => gather("/monitors"));
  return html`
    <${Header} title="Sources"><a class="button" href="#/events">Find an event</a><//>
    <${Loaded} live=${sources}>${({ items }) =>
      items.length > 0
        ? html`<div class="cards">${items.map((each) => html`<${SourceCard} key=${each.name} source=${each} />`)}</div>`
        : html`<${Empty} title="No sources">Declare a webhook, a poll or a queue under <code>sources</code> in runbell.yaml.<//>`}
    <//>
    <h2 class="part">Monitors</h2>
    <${Loaded} live=${monitors}>${({ items }) =>
      items.length > 0
        ? html`<div class="cards">${items.map((each) => html`<${Monitor} key=${each.name} ...${each} />`)}</div>`
        : html`<${Empty} title="No monitors">To watch a job that runs elsewhere, declare it under <code>monitors</code> in runbell.yaml.<//>`}
    <//>`;
}

function SourceCard({ source, full }) {
  const { name, kind, provider, url, heartbeat, last_arrival_at, at_least, failing, triggers } = source;
  const page = path`#/sources/${name}`;
  const counts = COUNTS.filter(([field]) => source[field] > 0).map(([field, label, one, many]) => [
    label,
    html`<a class="toned bad" href=${page}>${at_least && "at least "}${number(source[field])} ${source[field] === 1 ? one : many}</a>`,
  ]);
  return html`
    <article class="panel card" aria-label=${name}>
      <div class="stack tight">
        <div class="row apart">
          <h2><a href=${page}>${name}</a></h2>
          ${failing ? html`<span class="badge bad">failing</span>` : heartbeat?.silent && html`<${Badge} status="silent" />`}
        </div>
        <p class="soft small">${provider} ${kind}</p>
      </div>
      <${Facts} of=${{
        "Last arrival": html`<${Ago} time=${last_arrival_at} />`,
        Expected: heartbeat && `every ${heartbeat.expect_every}${heartbeat.active ? " of active hours" : ""}`,
        ...Object.fromEntries(counts),
        Triggers:
          triggers.length > 0
            ? triggers.map(
                (trigger, index) => html`${index > 0 && ", "}<a href=${triggerLink(trigger)}>${trigger}</a>`,
              )
            : "None",
      }} />
      ${full && url && html`<p class="soft"><code>POST ${url}</code></p>`}
    </article>`;
}

export const Monitor = (monitor) => html`
  <article class="panel card" aria-label=${monitor.name}>
    <div class="stack tight">
      <div class="row apart"><h2>${monitor.name}</h2><${Badge} status=${monitor.status} /></div>
      <p class="soft small">
        ${monitor.cron ? html`<code>${monitor.cron}</code> · ${monitor.timezone}` : `every ${monitor.every}`} · grace ${monitor.grace}
      </p>
    </div>
    <${Facts} of=${{
      "Last success": html`<${Ago} time=${monitor.last_success_at} />`,
      Due: html`<${Ago} time=${monitor.expected_at} />`,
      Started: monitor.started_at && html`<${Ago} time=${monitor.started_at} />`,
      "Last failure": monitor.last_failure_at && html`<${Ago} time=${monitor.last_failure_at} />`,
      "Exit code": monitor.exit_code,
      "Last refused ping": monitor.last_refused_at && html`<${Ago} time=${monitor.last_refused_at} />`,
    }} />
  </article>`;

export const Source = ({ parts: [name], query }) =>
  html`<${Header} title=${name} back="Sources" /><${Evidence} name=${name} cursor=${query.cursor} />`;

export function Evidence({ name, cursor }) {
  const live = useLive(`${name} ${cursor}`, () =>
    Promise.all([
      gather("/sources"),
      get(path`/sources/${name}/rejections`),
      get("/events", { source: name, cursor, limit: 20 }),
    ]),
  );
  return html`<${Loaded} live=${live}>${([sources, refusals, events]) => html`
    ${sources.items.filter((each) => each.name === name).map((source) => html`<${SourceCard} source=${source} full />`)}
    ${
      refusals.items.length > 0 &&
      html`
      <${Section} title=${refusals.items.every(({ kind }) => kind === "request") ? "Latest refusals" : "Latest trouble"}><ul class="log" tabindex="0" aria-label="Refusals">${refusals.items.map(Refusal)}</ul><//>`
    }
    <h2 class="part">Events</h2>
    ${
      events.items.length > 0
        ? html`<ul class="panel rows">${events.items.map((event) => html`<${EventRow} key=${event.ref} event=${event} />`)}</ul>`
        : html`<${Empty} title="No event is stored." />`
    }
    <${Pager} next=${events.next} />`}
  <//>`;
}

const Refusal = ({ at, kind, status, code, message, sender, size }) => html`
  <li>
    <p>${legible(message)}</p>
    <p class="soft small">
      ${KINDS[kind] ? html`<span class="toned bad">${KINDS[kind]}</span>` : html`<code class="toned bad">${status} ${code}</code>`}
      ${" · "}<${Ago} time=${at} />${sender && ` · from ${sender}`}${size != null && ` · ${number(size)} bytes`}
    </p>
  </li>`;
