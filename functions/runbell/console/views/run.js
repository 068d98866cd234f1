// One run, with all that is known of it.
import { get, path } from "../api.js";
import { count, duration, legible, money, number, reveal, sentence, took, words } from "../format.js";
import { useLive } from "../state.js";
import {
  Ago,
  At,
  Badge,
  Facts,
  Header,
  html,
  Json,
  Loaded,
  Omitted,
  RunLink,
  runsLink,
  Section,
  Text,
  tone,
  Value,
} from "../ui.js";
import { Proposal } from "./approvals.js";
import { Attempts } from "./attempts.js";
import { Operations, Settle } from "./operations.js";
import { Questions } from "./questions.js";
import { RunRow } from "./runs.js";
import { Progress, Steps } from "./steps.js";

const pace = (run) => (run.status === "waiting" || run.left === "replaying" ? 5000 : (!run.ended_at || run.still_running) && 1500);
const LEFT = {
  replay_again: "Unresolved: it is to be replayed again",
  settle: "Unresolved: an action is to be settled",
  replaying: "Unresolved until its replay succeeds",
  replaced: "Unresolved: its replay failed too",
  dismiss: "Unresolved, though its replay was dismissed",
};

export function Run({ parts: [id] }) {
  const live = useLive(id, () => get(path`/runs/${id}`), pace);
  const run = live.data;
  return html`
    <${Header} title=${run ? `Run of ${run.trigger}` : "Run"} back="Runs" about=${html`<code>${id}</code>`}>
      ${run && html`<${Operations} run=${run} />`}
    <//>
    <${Loaded} live=${live}>${(run) => html`
      <${Summary} run=${run} />
      ${run.waits_for?.question && html`<${Questions} id=${run.waits_for.question} />`}
      ${run.actions.length > 0 && html`<${Actions} run=${run} />`}
      ${run.proposals?.map((each) => html`<${Proposal} key=${each.id} proposal=${each} />`)}
      <${Steps} run=${run} every=${pace(run)} />
      <div class="split">
        <div class="stack">
          <${Attempts} run=${run} />
          ${run.result != null && html`<${Section} title="Result"><${Json} label="Result" value=${run.result} /><//>`}
          <${Chain} run=${run} />
        </div>
        <div class="stack"><${Event} run=${run} />${run.snapshot && html`<${Snapshot} ...${run.snapshot} />`}</div>
      </div>`}
    <//>`;
}

function Summary({ run }) {
  const at = (time) => time && html`<${At} time=${time} />`;
  const link = (id) => id && html`<${RunLink} id=${id}>Another run<//>`;
  const { tokens, cost_microusd: cost, actions, external_calls: calls } = run.usage;
  return html`
    <section class="panel stack" aria-label="Summary">
      <p class="row" role="status"><${Badge} ...${run} />${run.unresolved && html`<span class="soft small">${LEFT[run.left] ?? "Unresolved"}</span>`}</p>
      ${run.still_running && html`<p class="note warn">Its code is still running. It can begin no action, and its outcome will be discarded.</p>`}
      ${run.error && run.status !== "succeeded" && html`<p class="note mono problem ${tone(run.status)}">${legible(run.error)}</p>`}
      ${run.note && html`<p>${sentence(reveal(run.note))}</p>`}
      ${run.waits_for?.cases && html`<${Progress} ...${run.waits_for.cases} />`}
      <${Omitted} of=${run} />
      <${Facts} of=${{
        Trigger: html`<a href=${runsLink({ trigger: run.trigger })}>${run.trigger}</a>`,
        Job: run.job,
        Cause: run.unresolved && html`<a href=${runsLink({ status: run.status, cause: run.cause })}>Runs that failed alike</a>`,
        Pool: run.pool && html`<a href="#/runners">${run.pool}</a>`,
        Runner: run.runner,
        "Scheduled for": at(run.scheduled_for),
        Created: at(run.created_at),
        [run.waits_for && run.reason !== "sleep" ? "Times out" : "Goes on"]:
          run.status === "waiting" && run.wake_at && html`<${Ago} time=${run.wake_at} />, ${at(run.wake_at)}`,
        Took: took(run),
        Cost: cost > 0 && money(cost),
        Tokens: tokens > 0 && number(tokens),
        Actions: actions || null,
        "External calls": calls || null,
        "Occurrences missed": run.missed,
        "Escalated to": run.escalated_to,
        "Started by": run.by,
        "Cancelled by": run.cancelled_by,
        "Dismissed by": run.dismissed_by,
        "On account of": link(run.related),
        "Replay of": link(run.replay_of),
        "Replayed as": link(run.replayed_by),
        "Resolved by": link(run.resolved_by),
      }} />
    </section>`;
}

const Actions = ({ run }) => html`
  <${Section} title="Actions">
    ${run.actions.map(
      (action) => html`
      <div key=${action.key} class="stack tight">
        <div class="row apart">
          <p class="row">
            <${Badge} status=${action.state} /><code>${reveal(action.key)}</code>
            <span class="soft small"><${Ago} time=${action.at} />${action.settled_by && `, settled by ${action.settled_by}`}</span>
          </p>
          ${action.state === "unknown" && html`<${Settle} run=${run.id} job=${action.job} name=${action.key} />`}
        </div>
        ${action.result != null && html`<${Json} label="Result of ${action.key}" value=${action.result} />`}
      </div>`,
    )}
  <//>`;

function Event({ run: { event, event_refs: refs } }) {
  if (!event) return html`<${Section} title="Event"><p class="soft">It has expired.</p><//>`;
  const code = (text) => text && html`<code>${reveal(text)}</code>`;
  return html`
    <${Section} title="Event" aside=${html`<a class="small" href=${runsLink({ event_id: event.id })}>Its runs</a>`}>
      <${Facts} of=${{
        Type: event.type,
        Source: event.source,
        Time: html`<${At} time=${event.time} />`,
        Id: code(event.id),
        Entity: event.entity && reveal(event.entity),
        Version: event.version,
        Origin: event.origin,
        Depth: event.depth || null,
        Correlation: event.correlation_id !== event.id && code(event.correlation_id),
        "Debounced with": refs.length > 1 && count(refs.length - 1, "other event"),
      }} />
      <${Omitted} of=${event} />
      <${Value} label="Event data" value=${event.data} />
    <//>`;
}

function Chain({ run }) {
  // It may hold the cases of a map, so it is not read at the pace of the run itself.
  const live = useLive(run.status, () => get(path`/runs/${run.id}/chain`));
  const rows = (title, runs) =>
    runs.length > 0 &&
    html`
    <h3 class="soft small">${title}</h3>
    <ol class="rows brief">${runs.map((each) => html`<${RunRow} key=${each.id} run=${each} current=${each === run} />`)}</ol>`;
  return html`
    <${Section} title="Causal chain"><${Loaded} live=${live}>${({ before, after, truncated }) => html`
      ${
        before.length + after.length > 0
          ? html`<div class="stack tight">${rows("What led to it", before)}${rows("This run", [run])}${rows("What it set off", after)}</div>`
          : !truncated && html`<p class="soft">No run led to this one, and it set off no other.</p>`
      }
      ${truncated && html`<p class="soft small">The chain is longer than what is shown.</p>`}`}
    <//><//>`;
}

// Limits come as they are compiled, with durations in milliseconds.
const DURATIONS = new Set(["timeout", "late", "expect_within", "initial", "max", "per", "period", "max_wait"]);

function setting(value, name) {
  if (value == null) return "";
  if (Array.isArray(value)) return value.map((each) => setting(each)).join("; ");
  if (typeof value !== "object")
    return DURATIONS.has(name) ? duration(value, 4) : name === "cost_microusd" ? money(value) : String(value);
  const parts = Object.entries(value).filter(([, each]) => each != null);
  return parts
    .map(([key, each]) => `${key === "cost_microusd" ? "cost" : words(key)} ${setting(each, key)}`)
    .join(", ");
}

const settings = (all) =>
  Object.fromEntries(Object.entries(all).map(([name, value]) => [sentence(words(name)), setting(value, name)]));

const Snapshot = ({ job_version, handler, command, runner, model, tools, spec, prompt, limits, policy }) => html`
  <${Section} title="Snapshot" aside=${html`<span class="soft small">As it was when it ran</span>`}>
    <${Facts} of=${{ "Job version": html`<code>${job_version}</code>`, Handler: handler, Command: command && html`<code>${reveal(JSON.stringify(command))}</code>`, Pool: runner, Model: model, Tools: tools.join(", ") }} />
    <div class="stack tight">
      ${prompt && html`<details><summary>Prompt</summary><${Text} label="Prompt">${prompt}<//></details>`}
      ${spec && html`<details><summary>Spec</summary><${Text} label="Spec">${spec}<//></details>`}
      <details><summary>Limits and policy</summary><${Facts} of=${settings({ ...limits, ...policy })} /></details>
    </div>
  <//>`;
