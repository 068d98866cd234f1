// Replay, dismiss or cancel many runs: the API chooses them, the person agrees, and only those are sent.
import { useEffect, useState } from "../vendor/hooks.js";
import { post } from "../api.js";
import { close, open, say, useAction } from "../dialogs.js";
import { count, number, sentence, words } from "../format.js";
import { refresh, useScope } from "../state.js";
import { html, Icon, Problem, RunLink } from "../ui.js";

const DID = { replay: "replayed", dismiss: "dismissed", cancel: "cancelled" };
const REFUSALS = 5;

export const addUp = (one, other) =>
  Object.fromEntries(Object.keys({ ...one, ...other }).map((name) => [name, (one[name] ?? 0) + (other[name] ?? 0)]));

/** The API's counts of what is left to do, in words. */
export const leftInWords = (left, said, names = Object.keys(said)) =>
  names.filter((name) => left[name]).map((name) => `${number(left[name])} ${said[name]}`).join(", ");

/** A dry run to its end. `batches` name each run as it was counted. */
async function choose(verb, filters, alive) {
  const plan = { batches: [], total: 0, unable: 0, refused: [], left: {}, holds: [] };
  let cursor = null;
  do {
    const { chosen, matched, refused = [], left, left_words, effect, holds = [], next } = await post(`/runs/${verb}`, { ...filters, cursor, dry_run: true });
    if (chosen.length) plan.batches.push(chosen);
    plan.total += chosen.length;
    plan.unable += matched - chosen.length;
    plan.refused.push(...refused);
    plan.left = addUp(plan.left, left);
    Object.assign(plan, { left_words, effect });
    plan.holds = [...new Set([...plan.holds, ...holds])];
    cursor = next;
  } while (cursor && alive.now);
  return plan;
}

/** No more and no less than is known. */
function account(verb, total, { done, already, inDoubt }) {
  const did = DID[verb];
  if (inDoubt && !done && !already) return `It is not known whether ${number(inDoubt)} of ${count(total, "run")} were ${did}.`;
  const known = already
    ? `${number(done + already)} of ${count(total, "run")} are now ${did}. ${number(already)} of them had been already, by someone else or by a request whose reply was lost.`
    : `${sentence(did)} ${inDoubt ? "at least " : ""}${number(done)} of ${count(total, "run")}.`;
  return inDoubt ? `${known} Up to ${number(inDoubt)} more may have been ${did}.` : known;
}

function Bulk({ verb, what, filters }) {
  const [alive] = useState({ now: true });
  const [{ error: uncounted, ...plan }, setPlan] = useState({});
  const [progress, setProgress] = useState(null);
  useEffect(() => {
    choose(verb, filters, alive).then(setPlan, (error) => setPlan({ error }));
    return () => (alive.now = false);
  }, []);
  const { batches, total } = plan;
  const { busy, error, start } = useAction(async () => {
    let sum = progress ?? { sent: 0, seen: 0, done: 0, already: 0, inDoubt: 0, refused: [] };
    setProgress(sum);
    try {
      while (alive.now && sum.sent < batches.length) {
        const { matched, done, already = 0, refused = [], rest } = await post(`/runs/${verb}`, { chosen: batches[sum.sent] });
        if (rest) batches[sum.sent] = rest;
        const added = addUp(sum, { sent: rest ? 0 : 1, seen: matched, done, already });
        setProgress((sum = { ...added, inDoubt: 0, refused: [...sum.refused, ...refused] }));
      }
    } catch (failure) {
      if (failure.inDoubt) setProgress((sum = { ...sum, inDoubt: batches[sum.sent].length }));
      throw failure;
    } finally {
      if (!alive.now) say(`Stopped. ${account(verb, total, sum)}`);
      refresh();
    }
  });
  const finished = total === 0 || (progress && progress.sent === batches.length);
  const verdict = progress
    ? account(verb, total, progress)
    : total === undefined
      ? "Counting…"
      : total === 0
        ? `There is no run left to ${verb}.`
        : `This will ${verb} ${count(total, "run")}: ${what}.`;
  const problem = uncounted ? uncounted.plain : error && `${error.plain}${error.inDoubt ? " It is safe to carry on: nothing is done twice." : ""}`;
  return html`
    <p role="status"><strong>${!uncounted && verdict}</strong></p>
    ${
      progress
        ? html`
          <progress class="good" value=${progress.seen} max=${total} aria-label="Progress" />
          <${Refused} unable=${progress.seen - progress.done - progress.already} refused=${progress.refused} />`
        : batches &&
          html`
          ${total > 0 && html`<p class="soft">${plan.effect}</p>`}
          ${plan.holds.length > 0 && html`<p class="note warn">${plan.holds.join(" ")}</p>`}
          <${Remarks} verb=${verb} ...${plan} /><${Refused} ...${plan} />`
    }
    <${Problem} error=${problem && { message: problem }} />
    <div class="row buttons">
      <button class=${finished && "primary"} onClick=${close}>${finished ? "Close" : busy ? "Stop" : progress ? "Close" : "Go back"}</button>
      ${
        total > 0 &&
        !finished &&
        html`
        <button class="primary" aria-disabled=${busy} onClick=${start}>${error ? "Carry on" : `${sentence(verb)} ${count(total, "run")}`}</button>`
      }
    </div>`;
}

function Remarks({ verb, left, left_words }) {
  const others = leftInWords(left, left_words, verb === "replay" ? ["settle", "replaying", "dismiss"] : ["settle", "replaying"]);
  return others && html`<p class="note warn">${verb === "replay" ? "It passes over" : "That includes"} ${others}.</p>`;
}

const Refused = ({ unable, refused }) =>
  unable > 0 &&
  html`
  ${refused.slice(0, REFUSALS).map(({ id, message }) => html`<p class="note warn small"><${RunLink} id=${id}>Passed over<//>: ${message}</p>`)}
  ${unable > REFUSALS && html`<p class="soft small">${count(unable, "run")} passed over in all.</p>`}`;

/** It acts on what matches `filters`, and `what` says which runs those are. */
export const BulkButton = ({ primary, children, ...task }) =>
  useScope("operate") &&
  html`
  <button class=${primary && "primary"} onClick=${() => open(`${sentence(task.verb)} runs`, html`<${Bulk} ...${task} />`)}>
    ${primary && html`<${Icon} name="replay" />`}${children}
  </button>`;

export const describe = ({ status, trigger, cause, ...others }) =>
  `the ${status} runs of ${trigger ?? "every trigger"}${cause ? " with this cause" : ""}${Object.entries(others)
    .map(([name, value]) => `, ${words(name)} ${value}`)
    .join("")}`;
