// A job, and its memory, which can be mended a key at a time.
import { call, gather, get, jsonOf, path } from "../api.js";
import { ask } from "../dialogs.js";
import { brief, count, reveal } from "../format.js";
import { go, useLive, useScope } from "../state.js";
import { Badge, Empty, EXACT, Facts, Field, Header, here, html, Json, Loaded, runsLink } from "../ui.js";
import { PauseButton, PauseNote } from "./pauses.js";

const SHOWN = 100;
const IN_FLIGHT = "An attempt under way that has read this key is made again, and sees the change.";

export function Jobs() {
  const live = useLive("jobs", () => gather("/jobs"));
  return html`
    <${Header} title="Jobs" back="Triggers" />
    <${Loaded} live=${live}>${({ items }) => html`
      <ul class="panel rows">${items.map(
        ({ name, status, kind, target }) => html`
        <li key=${name}><a class="entry" href=${path`#/jobs/${name}`}>
          <span class="state"><${Badge} status=${status} /></span>
          <strong class="name clip">${name}</strong><span class="gist clip soft">${kind} ${target}</span>
        </a></li>`,
      )}</ul>`}
    <//>`;
}

export function Job({ parts: [name], query: { key = "" } }) {
  const jobs = useLive("jobs", () => gather("/jobs"));
  const job = jobs.data?.items.find((each) => each.name === name);
  return html`
    <${Header} title=${name} back="Jobs">
      <a class="button" href=${runsLink({ job: name })}>See its runs</a>
      ${job && html`<${PauseButton} place=${path`/jobs/${name}`} what="the job ${name}" pause=${job.pause} />`}
    <//>
    <${PauseNote} what="This job is paused" pause=${job?.pause} />
    ${
      job &&
      html`<div class="panel"><${Facts} of=${{
        Kind: job.kind,
        Runs: html`<code>${job.target}</code>`,
        Pool: job.runner,
        Owner: job.owner,
        Version: html`<code>${job.version}</code>`,
        Connections: job.connections.join(", "),
      }} /></div>`
    }
    <${Memory} job=${name} part=${key} />`;
}

/** As `[key, value, whether it is hidden]`. */
async function remembered(job) {
  const entries = [];
  let cursor;
  do {
    const reply = await get(path`/jobs/${job}/memory`, { cursor });
    const hidden = new Set(reply.hidden);
    for (const [key, value] of Object.entries(reply.memory)) entries.push([key, value, hidden.has(key)]);
    cursor = reply.next;
  } while (cursor);
  return entries;
}

function Memory({ job, part }) {
  const live = useLive(job, () => remembered(job));
  const mayMend = useScope("operate");
  return html`<${Loaded} live=${live}>${(entries) => {
    const matching = entries.filter(([key]) => key.includes(part));
    return html`
      <div class="row apart part">
        <h2>Memory</h2>${mayMend && html`<button onClick=${() => askToAdd(job)}>Add a key</button>`}
      </div>
      ${
        (entries.length > 10 || part) &&
        html`<div class="filters"><div class="fields">
          <${Field} label="Keys that hold" value=${part} onChange=${({ target }) => go(here({ key: target.value }))} ...${EXACT} />
        </div></div>`
      }
      ${
        matching.length > 0
          ? html`<ul class="panel rows memory" aria-label="Memory">${matching.slice(0, SHOWN).map((each) => Entry(job, mayMend, ...each))}</ul>`
          : html`<${Empty} title=${part ? "No key matches." : "It remembers nothing."}>A job keeps values in <code>run.memory</code>.<//>`
      }
      ${matching.length > SHOWN && html`<p class="soft small">These are the first ${SHOWN} of ${count(matching.length, "key")}.</p>`}`;
  }}<//>`;
}

const Entry = (job, mayMend, key, value, hidden) => html`
  <li key=${key}>
    <details>
      <summary class="entry">
        <strong class="name clip mono">${reveal(key) || '""'}</strong>
        <span class="gist clip soft">${brief(value ?? "null")}</span>
      </summary>
      <div class="stack">
        <${Json} label="Value of ${key}" value=${value} />
        ${hidden && html`<p class="note warn">It holds a connection's value, which is hidden here. The job still reads the real one.</p>`}
        ${
          mayMend &&
          html`<div class="row">
            <button onClick=${() => askToChange(job, key, value, hidden)}>${hidden ? "Replace" : "Change"}</button>
            <button onClick=${() => askToDelete(job, key)}>Delete</button>
          </div>`
        }
      </div>
    </details>
  </li>`;

// A key goes in the body, as an address cannot carry one such as `..`.
const anyKey = (job) => path`/jobs/${job}/memory/-`;

const ValueField = ({ text, hint }) =>
  html`<${Field} label="Value" name="value" as="textarea" class="mono" rows="8" required defaultValue=${text} hint=${hint} ...${EXACT} />`;

async function save(job, key, text) {
  await call("PUT", anyKey(job), { key, value: jsonOf(text, "The value") });
  return `Set ${key}.`;
}

const askToAdd = (job) =>
  ask(
    "Add a key",
    "Save",
    html`
    <${Field} label="Key" name="key" class="mono" required hint="Any value that it has is replaced." ...${EXACT} />
    <${ValueField} hint="JSON, so text goes in double quotes." />`,
    ({ key, value }) => save(job, key, value),
  );

const askToChange = (job, key, value, hidden) =>
  ask(
    `Change ${reveal(key)}`,
    "Save",
    html`
    <${ValueField}
      text=${hidden ? "" : JSON.stringify(value, null, 2)}
      hint=${hidden ? "Part of it is hidden, so give the whole new value, as JSON." : "JSON, so text goes in double quotes."}
    />
    <p>${IN_FLIGHT}</p>`,
    (fields) => save(job, key, fields.value),
  );

const askToDelete = (job, key) =>
  ask(`Delete ${reveal(key)}?`, "Delete key", html`<p>The job will no longer remember it. ${IN_FLIGHT}</p>`, async () => {
    await call("DELETE", `${anyKey(job)}?${new URLSearchParams({ key })}`);
    return `Deleted ${key}.`;
  });
