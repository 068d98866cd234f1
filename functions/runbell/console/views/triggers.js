// A card for each trigger.
import { call, gather, get, jsonOf, path, post } from "../api.js";
import { ask, Done, open } from "../dialogs.js";
import { clock, count, money, number, sentence, took, words } from "../format.js";
import { go, useLive, useScope } from "../state.js";
import {
  Ago,
  Badge,
  Empty,
  EXACT,
  Facts,
  Field,
  Header,
  here,
  html,
  Icon,
  Loaded,
  Pager,
  RunLink,
  runsLink,
  Tabs,
  tone,
} from "../ui.js";
import { headline } from "./alerts.js";
import { PauseButton, PauseNote } from "./pauses.js";

const SLOTS = 20;
const ON_CARDS = ["dead_run", "escalated", "missing_result", "loop", "budget", "question"];

export function Triggers({ query: { status, cursor } }) {
  const live = useLive(`${status} ${cursor}`, async () => {
    const [page, jobs, usage, alerts] = await Promise.all([
      get("/triggers", { cards: true, limit: 48, status, cursor }),
      gather("/jobs"),
      get("/usage", { limit: 1 }),
      gather("/alerts", { state: "open" }),
    ]);
    const items = page.items.filter((each) => status || each.status !== "archived");
    const cards = items
      .sort((a, b) => a.name.localeCompare(b.name))
      .map((trigger) => ({
        trigger,
        job: jobs.items.find(({ name }) => name === trigger.job),
        alerts: alerts.items.filter(({ kind, subject }) => subject === trigger.name && ON_CARDS.includes(kind)),
      }));
    return { items: cards, next: page.next, usage: usage.workspace };
  });
  const tabs = ["", "paused", "archived"].map((each) => [
    sentence(each || "current"),
    here({ status: each }),
    each === (status ?? ""),
  ]);
  return html`
    <${Header} title="Triggers">
      ${useScope("operate") && html`<a class="button primary" href="#/triggers/new"><${Icon} name="plus" />New trigger</a>`}
    <//>
    <div class="row apart">
      <${Tabs} label="Which triggers" tabs=${tabs} />
      ${live.data && html`<div class="overall"><${Spend} usage=${live.data.usage} whose="Workspace," /></div>`}
    </div>
    <${Loaded} live=${live}>${({ items, next }) => html`
      ${
        items.length === 0 &&
        html`
        <${Empty} title=${`No ${status ?? ""} triggers ${next || cursor ? "on this page" : ""}`}>
          ${!status && "A trigger joins a schedule or a source to a job. Write one in runbell.yaml, or make one here."}
        <//>`
      }
      <div class="cards">
        ${items.map((each) => html`<${Card} key=${each.trigger.name} ...${each} />`)}
      </div>
      <${Pager} next=${next} />`}
    <//>`;
}

function Card({ trigger, job, alerts }) {
  const operates = useScope("operate");
  const { name, last_run: last, pending_proposals: pending } = trigger;
  const firing = trigger.source ? "On an event" : null;
  return html`
    <article class="panel card" aria-label=${name}>
      <div class="stack tight">
        <div class="row apart"><h2><a href=${runsLink({ trigger: name })}>${name}</a></h2><${Badge} status=${trigger.status} /></div>
        <p class="soft small"><${Cause} trigger=${trigger} /></p>
      </div>
      <${Outcomes} runs=${trigger.recent} />
      <${Facts} of=${{
        "Next run": html`<${Ago} time=${trigger.next_run_at} otherwise=${(trigger.status !== "archived" && firing) || "None"} />`,
        "Last run": last
          ? html`<${RunLink} id=${last.id}><span class="toned ${tone(last.status)}">${sentence(last.status)}</span><//> <${Ago} time=${last.created_at} />`
          : html`<span class="soft">None yet</span>`,
        Job: trigger.job,
        "Job version": html`<code>${trigger.job_version}</code>`,
      }} />
      <${Spend} usage=${trigger.usage} />
      <${PauseNote} what="Paused" pause=${trigger.pause} />
      <${PauseNote} what="Its job is paused" pause=${job?.pause}>
        <${PauseButton} place=${path`/jobs/${trigger.job}`} what="the job ${trigger.job}" pause label="Resume job" />
      <//>
      ${alerts.map(({ kind }) => html`<p class="note ${kind === "question" ? "warn" : "bad"}"><a href=${path`#/alerts/${kind}/${name}`}>${headline(kind, name)}</a></p>`)}
      ${pending > 0 && html`<p class="note warn"><a href="#/approvals">${count(pending, "proposal")} to approve</a></p>`}
      ${
        operates &&
        trigger.status === "archived" &&
        trigger.pause &&
        html`<div class="row buttons"><${PauseButton} place=${path`/triggers/${name}`} what=${name} pause=${trigger.pause} /></div>`
      }
      ${
        operates &&
        trigger.status !== "archived" &&
        html`
        <div class="row buttons">
          <${PauseButton} place=${path`/triggers/${name}`} what=${name} pause=${trigger.pause} />
          <button onClick=${() => askToRun(trigger)}>Run now</button>
          <button onClick=${() => askToTest(trigger)}>Test</button>
          ${trigger.managed_by === "api" && html`<button class="quiet" onClick=${() => askToArchive(name)}>Archive</button>`}
        </div>`
      }
    </article>`;
}

function Cause({ trigger: { source, types, cron, timezone, at } }) {
  if (cron) return html`<code>${cron}</code> · ${timezone}`;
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
            : "No runs yet"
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
        cap == null ? show(used) : `${unit === "cost_microusd" ? money(used) : number(used)} of ${show(cap)}`;
      return html`
        <div class="meter small ${used >= cap ? "bad" : used >= 0.8 * cap ? "warn" : "busy"}">
          <p class="row apart"><span class="soft">${label}</span><span>${text}${cap == null && html`<span class="soft">, no cap</span>`}</span></p>
          ${cap != null && html`<progress value=${used} max=${cap || 1} aria-label="${label}: ${text}" />`}
        </div>`;
    }),
  );
  return html`<div class="stack tight">${rows}</div>`;
}

const EventFields = ({ trigger }) => html`
  <${Field} label="Event type" name="type" placeholder="manual" ...${EXACT}
    defaultValue=${[trigger.types ?? []].flat().find((type) => !/[*?[]/.test(type))} />
  <${Field} label="Event data" name="data" as="textarea" class="mono" rows="4" placeholder="{}" hint="JSON. Optional." ...${EXACT} />`;

const fire = (name, verb, { type, data }) =>
  post(path`/triggers/${name}/${verb}`, { type: type.trim() || null, data: jsonOf(data, "The event's data", {}) });

const askToRun = (trigger) =>
  ask(
    `Run ${trigger.name} now?`,
    "Run now",
    html`<p>This calls the job ${trigger.job} for real, under the trigger's limits.</p><${EventFields} trigger=${trigger} />`,
    async (fields) => {
      go(path`#/runs/${(await fire(trigger.name, "run", fields)).id}`);
      return `Started a run of ${trigger.name}.`;
    },
  );

const askToTest = (trigger) =>
  ask(
    `Test ${trigger.name}`,
    "Test",
    html`<p>A dry run says what would happen to an event. It calls no job.</p><${EventFields} trigger=${trigger} />`,
    async (fields) => {
      const { id, result } = await fire(trigger.name, "test", fields);
      const title = result.matches ? `It would ${result.would}` : "It would not match";
      return () =>
        open(title, html`<p>${sentence(result.why)}.</p><${Done}><${RunLink} id=${id}>See the dry run<//><//>`);
    },
  );

const askToArchive = (name) =>
  ask(
    `Archive ${name}?`,
    "Archive",
    html`<p>It makes no new run. Its runs are kept, and those that have not ended go on, once it is resumed if it is paused.</p>`,
    async () => {
      await call("DELETE", path`/triggers/${name}`);
      return `Archived ${name}.`;
    },
  );
