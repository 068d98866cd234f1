// What a person can do to a trigger, from its card or its page.
import { call, jsonOf, newKey, path, post } from "../api.js";
import { ask, Done, open, say } from "../dialogs.js";
import { json, reveal, sentence } from "../format.js";
import { go, useScope } from "../state.js";
import { EXACT, Facts, Field, html, RunLink } from "../ui.js";
import { PauseButton } from "./pauses.js";

export function TriggerButtons({ trigger, children, ...rest }) {
  const { name, pause, status, managed_by } = trigger;
  const isLive = status !== "archived";
  // An archived trigger's pause may still hold runs.
  if (!useScope("operate") || !(isLive || pause)) return null;
  return html`
    <div ...${rest}>
      <${PauseButton} place=${path`/triggers/${name}`} what=${name} pause=${pause} />
      ${
        isLive &&
        html`
        <button onClick=${() => askToRun(trigger)}>Run now</button>
        <button onClick=${() => askToTest(trigger)}>Test</button>
        ${children}
        ${managed_by === "api" && html`<button class="quiet" onClick=${() => askToArchive(name)}>Archive</button>`}`
      }
    </div>`;
}

const EventFields = ({ trigger }) => html`
  <${Field} label="Event type" name="type" placeholder="manual" ...${EXACT}
    defaultValue=${[trigger.types ?? []].flat().find((type) => !/[*?[]/.test(type))} />
  <div class="fields">
    <${Field} label="Entity" name="entity" hint="What it is about. Optional." ...${EXACT} />
    <${Field} label="Origin" name="origin" hint="Who caused it. Optional." ...${EXACT} />
  </div>
  <${Field} label="Event data" name="data" as="textarea" class="mono" rows="4" ...${EXACT} placeholder=${json(trigger.data ?? {})}
    hint=${trigger.data == null ? "JSON. Optional." : "JSON. Leave it empty for the schedule's own."} />`;

const eventOf = ({ data, ...labels }) => ({
  ...Object.fromEntries(Object.entries(labels).map(([field, value]) => [field, value.trim() || null])),
  data: jsonOf(data, "The event's data", undefined),
});

function askToRun(trigger) {
  const [hold] = trigger.held_by,
    key = newKey();
  ask(
    `Run ${trigger.name} now?`,
    "Run now",
    html`
    <p>This calls the job ${trigger.job} for real, under the trigger's limits.</p>
    ${hold && html`<p class="note warn">The ${hold.scope} is paused, so the run waits until it is resumed.</p>`}
    <${EventFields} trigger=${trigger} />`,
    async (fields) => {
      const { id } = await post(path`/triggers/${trigger.name}/run`, eventOf(fields), key);
      go(path`#/runs/${id}`);
      return `Made a run of ${trigger.name}.`;
    },
  );
}

const code = (text) => text && html`<code>${reveal(text)}</code>`;

const askToTest = (trigger) =>
  ask(
    `Test ${trigger.name}`,
    "Test",
    html`
    <p>A dry run says what would happen to an event. It calls no job.</p>
    <${Facts} of=${{ Types: code([trigger.types ?? []].flat().join(", ")), When: code(trigger.when) }} />
    <${EventFields} trigger=${trigger} />`,
    async (fields) => {
      const { id, result } = await post(path`/triggers/${trigger.name}/test`, eventOf(fields));
      const title = result.matches ? `It would ${result.would}` : "It would not match";
      return () =>
        open(title, html`<p>${reveal(sentence(result.why))}</p><${Done}><${RunLink} id=${id}>See the dry run<//><//>`);
    },
  );

async function askToArchive(name) {
  const place = path`/triggers/${name}`;
  try {
    const { effect } = await call("DELETE", `${place}?dry_run=true`);
    ask(`Archive ${name}?`, "Archive", html`<p>${effect}</p>`, async () => {
      return `Archived ${name}. ${(await call("DELETE", place)).effect}`;
    });
  } catch (error) {
    say(error.message);
  }
}
