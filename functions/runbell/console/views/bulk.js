// Replay, dismiss or cancel many runs: count them, ask, then show how far it has got.
import { useEffect, useState } from "../vendor/hooks.js";
import { get, path, post } from "../api.js";
import { close, open, say, useAction } from "../dialogs.js";
import { count, number, sentence } from "../format.js";
import { refresh, useScope } from "../state.js";
import { html, Icon, Problem, RunLink } from "../ui.js";

export const VERBS = {
  replay: { did: "Replayed", means: "A replay is a new run on the same event, with today's code and limits." },
  dismiss: { did: "Dismissed", means: "A dismissed run is resolved without being run again." },
  cancel: { did: "Cancelled", means: "Code that is running is not interrupted, but it can decide nothing more." },
};

export function verbsFor(status) {
  if (["queued", "running", "waiting"].includes(status)) return ["cancel"];
  return ["dead", "escalated"].includes(status) ? ["replay", "dismiss"] : ["replay"];
}

async function* batches(verb, body) {
  let cursor = null;
  do {
    const batch = await post(`/runs/${verb}`, { ...body, cursor });
    yield batch;
    cursor = batch.next;
  } while (cursor);
}

async function* oneByOne(verb, ids) {
  for (const id of ids) {
    const run = path`/runs/${id}`;
    // The API replays a run again once its replay has failed, and someone else may be on call too.
    if (verb === "replay" && (await get(run)).replayed_by) yield { matched: 1, done: 0 };
    else
      yield await post(`${run}/${verb}`).then(
        () => ({ matched: 1, done: 1 }),
        (error) => {
          if (error.status !== 409) throw error;
          return { matched: 1, done: 0, refused: [{ id, message: error.message }] };
        },
      );
  }
}

/** Answers how many runs there are, and the steps that do them. Runs made after the count are left alone. */
async function plan(verb, { filters, ids }, alive) {
  if (ids) return { total: ids.length, steps: () => oneByOne(verb, ids) };
  const {
    items: [newest],
  } = await get("/runs", { ...filters, limit: 1 });
  const body = { ...filters, ...(newest && { until: newest.created_at }) };
  let total = 0;
  for await (const { matched } of batches(verb, { ...body, dry_run: true })) {
    total += matched;
    if (!alive.now) break;
  }
  return { total, steps: () => batches(verb, body) };
}

function Bulk({ verb, what, ...chosen }) {
  const [alive] = useState({ now: true });
  const [{ total, steps, error: uncounted }, setPlan] = useState({});
  const [progress, setProgress] = useState(null);
  useEffect(() => {
    plan(verb, chosen, alive).then(setPlan, (error) => setPlan({ error }));
    return () => (alive.now = false);
  }, []);
  const { busy, error, start } = useAction(async () => {
    let sum = { seen: 0, done: progress?.done ?? 0, refused: [] };
    setProgress(sum);
    try {
      for await (const { matched, done, refused = [] } of steps()) {
        setProgress(
          (sum = {
            seen: sum.seen + matched,
            done: sum.done + done,
            refused: [...sum.refused, ...refused].slice(0, 5),
          }),
        );
        if (!alive.now) break;
      }
      setProgress({ ...sum, over: true });
    } finally {
      if (!alive.now) say(`Stopped. ${VERBS[verb].did} ${number(sum.done)} of ${count(total, "run")}.`);
      refresh();
    }
  });
  const { did, means } = VERBS[verb],
    finished = progress?.over || total === 0;
  const verdict = progress
    ? `${did} ${number(progress.done)} of ${count(total, "run")}.`
    : total === undefined
      ? "Counting…"
      : total === 0
        ? `There is no run left to ${verb}.`
        : `This will ${verb} ${count(total, "run")}: ${what}.`;
  return html`
    <p role="status"><strong>${!uncounted && verdict}</strong></p>
    ${
      progress
        ? html`<progress class="good" value=${progress.over ? total : progress.seen} max=${total} aria-label="Progress" />`
        : html`<p class="soft">${means}</p>`
    }
    ${progress?.refused.map(({ id, message }) => html`<p class="note warn small"><${RunLink} id=${id}>Passed over<//>: ${message}</p>`)}
    <${Problem} error=${uncounted ?? error} />
    <div class="row buttons">
      <button class=${finished && "primary"} onClick=${close}>${finished ? "Close" : busy ? "Stop" : "Go back"}</button>
      ${
        total > 0 &&
        !finished &&
        html`
        <button class="primary" aria-disabled=${busy} onClick=${start}>${error ? "Carry on" : `${sentence(verb)} ${count(total, "run")}`}</button>`
      }
    </div>`;
}

/** It acts on what matches `filters`, or on `ids`. `what` says which runs those are. */
export const BulkButton = ({ primary, children, ...task }) =>
  useScope("operate") &&
  html`
  <button class=${primary && "primary"} onClick=${() => open(`${sentence(task.verb)} runs`, html`<${Bulk} ...${task} />`)}>
    ${primary && html`<${Icon} name="replay" />`}${children}
  </button>`;

export const describe = ({ status, trigger, unresolved, ...others }) =>
  `the ${status} runs of ${trigger ?? "every trigger"}${Object.entries(others)
    .map(([name, value]) => `, ${name} ${value}`)
    .join("")}`;
