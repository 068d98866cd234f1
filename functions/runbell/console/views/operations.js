// What can be done to one run. The API says which operations it allows, and what each will do.
import { useState } from "../vendor/hooks.js";
import { get, jsonOf, newKey, path, post } from "../api.js";
import { ask, say, useAction } from "../dialogs.js";
import { reveal, sentence } from "../format.js";
import { go, refresh, useScope } from "../state.js";
import { At, EXACT, Field, html } from "../ui.js";

export function Operations({ run }) {
  const can = Object.fromEntries(run.allowed.map((each) => [each.do, each.effect]));
  const isNext = ["replay", "replay_again"].includes(run.left);
  return (
    useScope("operate") &&
    html`
    ${can.wake && html`<button onClick=${() => askToWake(run, can.wake)}>Wake</button>`}
    ${(can.replay || can.replay_fresh) && html`<button class=${isNext && "primary"} onClick=${() => askToReplay(run, can)}>Replay</button>`}
    ${can.dismiss && html`<button onClick=${() => askTo("dismiss", "Dismissed", run, can.dismiss)}>Dismiss</button>`}
    ${can.cancel && html`<button onClick=${() => askTo("cancel", "Cancelled", run, can.cancel)}>Cancel</button>`}`
  );
}

// With its mark, the API leaves alone a run that has changed since the dialog described it.
const askTo = (verb, did, { id, mark }, effect) =>
  ask(`${sentence(verb)} this run?`, `${sentence(verb)} run`, html`<p>${effect}</p>`, async () => {
    const run = await post(path`/runs/${id}/${verb}`, { mark });
    return `${did} the run.${run.still_running ? " Its code is still running." : ""}`;
  });

function askToReplay({ id, mark }, can) {
  const key = newKey();
  ask("Replay this run?", "Replay run", html`<${ReplayChoice} ...${can} />`, async ({ fresh }) => {
    go(path`#/runs/${(await post(path`/runs/${id}/replay`, { mark, fresh: Boolean(fresh) }, key)).id}`);
    return "Replayed. This is the new run.";
  });
}

function ReplayChoice({ replay, replay_fresh }) {
  const [fresh, setFresh] = useState(false);
  return html`
    <p aria-live="polite">${fresh || !replay ? replay_fresh : replay}</p>
    ${
      replay_fresh &&
      html`
      <label class="check">
        <input type="checkbox" name="fresh" required=${!replay} onChange=${({ target }) => setFresh(target.checked)} /> Start over
      </label>`
    }`;
}

const askToWake = (run, effect) =>
  ask("Wake this run?", "Wake run", html`<p>${effect} By itself it would go on at <${At} time=${run.wake_at} />.</p>`, async () => {
    await post(path`/runs/${run.id}/wake`);
    return "Woke the run.";
  });

/** The button for the action `name` of `job`, as the run of that id sees it. */
export function Settle({ run, job, name }) {
  const { busy, start } = useAction(async () => {
    try {
      const { allowed } = await get(path`/runs/${run}`);
      const found = allowed.find((each) => each.job === job && each.key === name);
      if (!found) throw new Error("This action no longer needs to be settled.");
      askToSettle(found);
    } catch (error) {
      say(error.message);
      refresh();
    }
  });
  return useScope("operate") && html`<button class="primary" aria-disabled=${busy} onClick=${start}>Settle</button>`;
}

function askToSettle({ job, key, effect }) {
  const question = html`
    <p>Nobody knows whether <code>${reveal(key)}</code> took effect. Look in the system that it acts on, then say.</p>
    <p class="note idle">${effect}</p>
    <fieldset class="stack tight">
      <legend>What happened</legend>
      <label class="check"><input type="radio" name="happened" value="yes" required />It happened: never do it again</label>
      <label class="check"><input type="radio" name="happened" value="no" />It did not happen: let the job do it</label>
    </fieldset>
    <${Field} label="Result" name="result" class="mono" hint="JSON that the job gets back, if it happened. Optional." ...${EXACT} />`;
  ask("Did it happen?", "Settle", question, async ({ happened, result }) => {
    const answer = happened === "yes" ? { happened: true, result: jsonOf(result, "The result", null) } : { happened: false };
    // A URL cannot carry every key: the browser resolves `..`, and API Gateway cuts a path at `?`.
    return `Settled. ${(await post(path`/jobs/${job}/actions/-/settle`, { key, ...answer })).effect}`;
  });
}
