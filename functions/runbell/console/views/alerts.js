// Alerts, and the page that an alert's message links to: what happened, and the means to mend it.
import { gather, get, path } from "../api.js";
import { number } from "../format.js";
import { useLive, useMe } from "../state.js";
import { Ago, Badge, Empty, Header, here, html, Loaded, Pager, Tabs } from "../ui.js";
import { Proposals } from "./approvals.js";
import { Failures } from "./failures.js";
import { Questions } from "./questions.js";
import { RunnerList } from "./runners.js";
import { RunList } from "./runs.js";
import { Evidence, Monitor } from "./sources.js";

const source = (name, cursor) => html`<${Evidence} name=${name} cursor=${cursor} />`;
const failures = (status) => (trigger) => html`<${Failures} filters=${{ trigger, status }} />`;
const runs = (filters) => (trigger, cursor) => html`<${RunList} filters=${{ trigger, ...filters }} cursor=${cursor} />`;
const proposals = (status, field) => (name, cursor) =>
  html`<${Proposals} status=${status} only=${{ [field]: name }} cursor=${cursor} />`;
const advice = (text) => () => html`<p class="panel">${text}</p>`;

// For each kind: its headline, and what its page shows.
const KINDS = new Map(
  Object.entries({
    dead_run: ["has dead runs", failures("dead")],
    escalated: ["needs a person", failures("escalated")],
    silence: ["has gone quiet", source],
    drift: ["missed events", source],
    source_error: ["cannot be read", source],
    rejections: ["is refusing requests", source],
    missing_result: ["has no result", (name, cursor) => html`<${Overdue} name=${name} cursor=${cursor} />`],
    loop: ["stopped a loop", runs({ status: "skipped" })],
    approval: ["awaits approval", proposals("proposed", "trigger")],
    question: ["has a question", (name, cursor) => html`<${Questions} status="open" trigger=${name} cursor=${cursor} />`],
    unreachable: [
      "cannot be reached",
      advice(html`Its messages are kept, and go out once it takes one. To give up, take it out of <code>runbell.yaml</code>.`),
    ],
    dead_delivery: ["has dead deliveries", proposals("dead", "endpoint")],
    budget: [
      "has used up its budget",
      advice(html`Work goes on in the next UTC hour or day. <a href="#/triggers">See the spend</a>.`),
    ],
    auto_paused: [
      "was paused",
      advice(
        html`Set the missing secret with <code>runbell secret set</code>, then <a href="#/triggers?status=paused">resume it</a>.`,
      ),
    ],
    no_runner: ["has work and no runner", (pool) => html`<${RunnerList} pool=${pool} />`],
    engine: ["is behind", advice(html`<code>runbell doctor</code> checks the stack and says what is wrong.`)],
  }),
);
export const headline = (kind, subject) => `${subject} ${KINDS.get(kind)?.[0] ?? kind}`;

/** The subject is a monitor or a trigger. */
function Overdue({ name, cursor }) {
  const live = useLive(name, () => gather("/monitors"));
  return html`<${Loaded} live=${live}>${({ items }) => {
    const monitor = items.find((each) => each.name === name);
    return monitor ? html`<${Monitor} ...${monitor} />` : runs()(name, cursor);
  }}<//>`;
}

export function Alerts({ query: { state = "open", cursor } }) {
  const live = useLive(`${state} ${cursor}`, () => get("/alerts", { state, cursor }));
  const tabs = [
    ["Open", "open"],
    ["Resolved", "resolved"],
  ].map(([label, each]) => [label, here({ state: each }), each === state]);
  return html`
    <${Header} title="Alerts" about="Each resolves by itself once its cause has gone." />
    <${Tabs} label="Which alerts" tabs=${tabs} />
    <${Loaded} live=${live}>${({ items, next }) => html`
      ${items.length === 0 && html`<${Empty} title="No alert is ${state}.">${state === "open" && "All is quiet."}<//>`}
      ${items.map(
        (alert) => html`
        <article key=${`${alert.kind} ${alert.subject}`} class="panel stack tight linked">
          <h2><a href=${path`#/alerts/${alert.kind}/${alert.subject}`}>${headline(alert.kind, alert.subject)}</a></h2>
          <${Details} ...${alert} />
        </article>`,
      )}
      <${Pager} next=${next} />`}
    <//>`;
}

const Details = ({ kind, state, detail, count, owner, opened_at, resolved_at }) => html`
  <p class="row soft small">
    <${Badge} status=${state} /><code>${kind}</code>
    <span>
      ${resolved_at ? "Resolved" : "Opened"} <${Ago} time=${resolved_at ?? opened_at} />
      ${count > 1 && ` · ${number(count)} times`}${owner && ` · ${owner}`}
    </span>
  </p>
  <p class="soft">${detail}</p>`;

export function Alert({ parts: [kind, subject], query: { cursor } }) {
  const { workspace } = useMe();
  const live = useLive("alert", () => gather("/alerts", { kind }));
  return html`
    <${Header} title=${subject ? headline(kind, subject) : "Alert"} back="Alerts" />
    <${Loaded} live=${live}>${({ items }) => {
      const alert = items.find((each) => each.subject === subject);
      return alert
        ? html`<div class="stack tight"><${Details} ...${alert} /></div>`
        : html`<p class="note warn">The workspace ${workspace} has no such alert. If the message names another workspace, sign in with a token for that one.</p>`;
    }}<//>
    ${subject && KINDS.get(kind)?.[1](subject, cursor)}`;
}
