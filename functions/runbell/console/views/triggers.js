// A card for each trigger.
import { gather, get, path } from "../api.js";
import { clock, count, money, number, reveal, sentence, took, words } from "../format.js";
import { go, useLive, useScope } from "../state.js";
import { Ago, Badge, Empty, Facts, Header, here, html, Icon, Loaded, Pager, RunLink, Tabs, tone, triggerLink } from "../ui.js";
import { headline } from "./alerts.js";
import { Holds } from "./pauses.js";
import { TriggerButtons } from "./trigger-actions.js";

const SLOTS = 20;
const PAGE = 48;
const ON_CARDS = ["dead_run", "escalated", "missing_result", "loop", "budget", "question"];
const TABS = { "": { archived: false }, paused: { archived: false, held: true }, archived: { archived: true } };

export const openAlerts = async () => (await gather("/alerts", { state: "open" })).items;

/** A page of the API can be empty, when all that it read was filtered out. */
async function firstCards(query) {
  const page = await get("/triggers", { cards: true, limit: PAGE, ...query });
  return page.items.length === 0 && page.next ? firstCards({ ...query, cursor: page.next }) : page;
}

export function Triggers({ query: { status = "", cursor } }) {
  const live = useLive(`${status} ${cursor}`, async () => {
    const [page, usage, alerts] = await Promise.all([
      firstCards({ ...(Object.hasOwn(TABS, status) ? TABS[status] : { status }), cursor }),
      get("/usage", { limit: 1 }),
      openAlerts(),
    ]);
    page.items.sort((a, b) => a.name.localeCompare(b.name));
    return { ...page, usage: usage.workspace, alerts };
  });
  const tabs = Object.keys(TABS).map((each) => [sentence(each || "current"), here({ status: each }), each === status]);
  return html`
    <${Header} title="Triggers">
      ${useScope("operate") && html`<a class="button primary" href="#/triggers/new"><${Icon} name="plus" />New trigger</a>`}
    <//>
    <div class="row apart">
      <${Tabs} label="Which triggers" tabs=${tabs} />
      ${live.data && html`<div class="overall"><${Spend} usage=${live.data.usage} whose="Workspace," /></div>`}
    </div>
    <${Loaded} live=${live}>${({ items, next, alerts }) => html`
      ${
        items.length === 0 &&
        html`
        <${Empty} title=${`No ${cursor ? "more " : ""}${status} triggers`}>
          ${!status && "A trigger joins a schedule or a source to a job. Write one in runbell.yaml, or make one here."}
        <//>`
      }
      <div class="cards">
        ${items.map((each) => html`<${Card} key=${each.name} trigger=${each} alerts=${alerts} />`)}
      </div>
      <${Pager} next=${next} />`}
    <//>`;
}

const Card = ({ trigger, alerts }) => html`
  <article class="panel card" aria-label=${trigger.name}>
    <div class="stack tight">
      <div class="row apart"><h2><a href=${triggerLink(trigger.name)}>${trigger.name}</a></h2><${Status} trigger=${trigger} /></div>
      <p class="soft small"><${Cause} trigger=${trigger} /></p>
      ${trigger.when && html`<p class="soft small clip">when <code>${reveal(trigger.when)}</code></p>`}
    </div>
    <${Standing} trigger=${trigger} alerts=${alerts} />
    <${TriggerButtons} trigger=${trigger} class="row buttons" />
  </article>`;

export function Status({ trigger: { status, held_by } }) {
  const [hold] = status === "active" ? held_by : [];
  return html`<${Badge} status=${hold ? "paused" : status} reason=${hold?.scope} />`;
}

/** How the trigger is doing now, and what awaits a person. */
export function Standing({ trigger, alerts }) {
  const { name, last_run: last, pending_proposals: pending, dead_deliveries: dead } = trigger;
  const own = alerts.filter(({ kind, subject }) => subject === name && ON_CARDS.includes(kind));
  return html`
    <${Outcomes} runs=${trigger.recent} />
    <${Facts} of=${{
      "Next run": html`<${NextRun} ...${trigger} />`,
      "Last run": last
        ? html`<${RunLink} id=${last.id}><span class="toned ${tone(last.status)}">${sentence(last.status)}</span><//> <${Ago} time=${last.created_at} />`
        : html`<span class="soft">None</span>`,
      Job: html`<a class="plain" href=${path`#/jobs/${trigger.job}`}>${trigger.job}</a>`,
      "Job version": html`<code>${trigger.job_version}</code>`,
    }} />
    <${Spend} usage=${trigger.usage} />
    <${Holds} trigger=${trigger} />
    ${own.map(({ kind }) => html`<p class="note ${kind === "question" ? "warn" : "bad"}"><a href=${path`#/alerts/${kind}/${name}`}>${headline(kind, name)}</a></p>`)}
    ${dead > 0 && html`<p class="note bad"><a href="#/approvals?status=dead">${number(dead)} dead ${dead === 1 ? "delivery" : "deliveries"}</a></p>`}
    ${pending > 0 && html`<p class="note warn"><a href="#/approvals">${count(pending, "proposal")} to approve</a></p>`}`;
}

function NextRun({ status, source, next_run_at, held_by }) {
  const onEvents = source && status !== "archived";
  if (held_by.length > 0 && (onEvents || next_run_at))
    return html`<span class="toned warn">${onEvents ? "Waits" : "Skipped"} while paused</span>`;
  return html`<${Ago} time=${next_run_at} otherwise=${onEvents ? "On an event" : "None"} />`;
}

export function Cause({ trigger: { source, types, cron, every, start, timezone, at } }) {
  if (cron) return html`<code>${cron}</code> · ${timezone}`;
  if (every) return `Every ${every}, from ${start} · ${timezone}`;
  if (at) return `Once, at ${at} · ${timezone}`;
  const [first, ...more] = [types ?? []].flat();
  return html`<a class="plain" href=${path`#/sources/${source}`}>${source}</a> · ${first ?? "every type"}${more.length > 0 && ` and ${more.length} more`}`;
}

/** A bar for each recent run, the latest on the right. Its height is how long the run took. */
function Outcomes({ runs }) {
  const length = (run) => (run.started_at && run.ended_at ? new Date(run.ended_at) - new Date(run.started_at) : 0);
  const longest = Math.max(1, ...runs.map(length)),
    totals = {};
  for (const { status } of runs) totals[status] = (totals[status] ?? 0) + 1;
  const bars = Array.from({ length: SLOTS }, (_, slot) => {
    const run = runs[SLOTS - 1 - slot],
      height = run ? 11 + (21 * length(run)) / longest : 3;
    const title = run && [words(run.status), took(run), clock(run.created_at)].filter(Boolean).join(", ");
    return html`
      <rect class=${run ? tone(run.status) : "vacant"} x="${slot * 5 + 0.5}%" y=${32 - height} width="4%" height=${height} rx="2"
        onClick=${run && (() => go(path`#/runs/${run.id}`))}>${run && html`<title>${title}</title>`}</rect>`;
  });
  return html`
    <figure class="outcomes">
      <svg aria-hidden="true">${bars}</svg>
      <figcaption class="soft small">
        ${
          runs.length
            ? `${runs.length === SLOTS ? "Last " : ""}${count(runs.length, "run")}: ${Object.entries(totals)
                .map(([status, n]) => `${n} ${status}`)
                .join(", ")}`
            : "No recent runs"
        }
      </figcaption>
    </figure>`;
}

const MEASURES = { cost_microusd: money, tokens: (n) => count(n, "token"), runs: (n) => count(n, "run") };

/** Today's cost always, and a meter for each cap. */
function Spend({ usage, whose = "Used" }) {
  const rows = [
    ["today", usage.daily],
    ["this hour", usage.hourly],
  ].flatMap(([period, window]) =>
    Object.entries(MEASURES).map(([unit, show]) => {
      const used = window[unit] ?? 0,
        cap = window.budget?.[unit],
        label = `${whose} ${period}`;
      if (cap == null && !(unit === "cost_microusd" && period === "today")) return null;
      const text =
        cap == null ? show(used) : `${unit === "cost_microusd" ? money(used, cap) : number(used)} of ${show(cap, cap)}`;
      return html`
        <div class="meter small ${used >= cap ? "bad" : used >= 0.8 * cap ? "warn" : "busy"}">
          <p class="row apart"><span class="soft">${label}</span><span>${text}${cap == null && html`<span class="soft">, no cap</span>`}</span></p>
          ${cap != null && html`<progress value=${used} max=${cap || 1} aria-label="${label}: ${text}" />`}
        </div>`;
    }),
  );
  return html`<div class="stack tight">${rows}</div>`;
}
