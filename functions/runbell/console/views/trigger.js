// One trigger: how it stands, its last days, and all of its definition.
import { get, path } from "../api.js";
import { reveal } from "../format.js";
import { useLive } from "../state.js";
import { Ago, Header, html, Loaded, runsLink, Section } from "../ui.js";
import { Activity } from "./activity.js";
import { BackfillButton } from "./backfill.js";
import { PauseButton } from "./pauses.js";
import { TriggerButtons } from "./trigger-actions.js";
import { EditTrigger, NewTrigger } from "./trigger-form.js";
import { Cause, openAlerts, Standing, Status } from "./triggers.js";

// What the API says of a trigger beside the fields of its definition.
const STATE = [
  ...["name", "status", "next_run_at", "last_run", "managed_by", "job_version", "pause", "held_by", "revision"],
  ...["created_at", "changed_at", "changed_by", "recent", "usage", "pending_proposals", "dead_deliveries", "written"],
];

export function Trigger({ parts: [name, part] }) {
  if (name === "new" && !part) return html`<${NewTrigger} />`;
  return html`<${part === "edit" ? EditTrigger : Overview} name=${name} />`;
}

function Overview({ name }) {
  const live = useLive(name, () => Promise.all([get(path`/triggers/${name}`, { cards: true }), openAlerts()]));
  const [trigger] = live.data ?? [];
  return html`
    <${Header} title=${name} back="Triggers" about=${trigger && html`<${Status} trigger=${trigger} /> <${Cause} trigger=${trigger} />`}>
      ${
        trigger &&
        html`
        <${TriggerButtons} trigger=${trigger} class="row">
          ${(trigger.cron || trigger.every) && html`<${BackfillButton} trigger=${trigger} />`}
          ${trigger.managed_by === "api" && html`<a class="button" href=${path`#/triggers/${name}/edit`}>Edit</a>`}
        <//>`
      }
    <//>
    <${Loaded} live=${live}>${([trigger, alerts]) => html`
      <div class="split">
        <${Definition} trigger=${trigger} />
        <section class="panel card standing">
          <div class="row apart"><h2>Now</h2><a href=${runsLink({ trigger: name })}>See its runs</a></div>
          <${Standing} trigger=${trigger} alerts=${alerts} />
          <${JobRow} trigger=${trigger} />
        </section>
      </div>
      <${Activity} name=${name} />`}
    <//>`;
}

const JobRow = ({ trigger: { job, held_by } }) => html`
  <div class="row apart buttons">
    <a href=${path`#/jobs/${job}`}>See the job's memory</a>
    ${!held_by.some(({ scope }) => scope === "job") && html`<${PauseButton} place=${path`/jobs/${job}`} what="the job ${job}" label="Pause job" />`}
  </div>`;

const Fields = ({ fields }) => html`
  <dl class="definition">
    ${fields.map(
      ([name, value]) => html`
      <div key=${name}><dt class="soft">${name}</dt><dd class="mono">${reveal(typeof value === "string" ? value : JSON.stringify(value, null, 1).replace(/\n */g, " "))}</dd></div>`,
    )}
  </dl>`;

function Definition({ trigger }) {
  const { written, managed_by, changed_by, changed_at } = trigger;
  const defaults = Object.entries(trigger).filter(
    ([name, value]) => !STATE.includes(name) && !(name in written) && value != null && value.length !== 0,
  );
  return html`
    <${Section} title="Definition">
      <${Fields} fields=${Object.entries(written)} />
      <details><summary>Defaults for the rest</summary><${Fields} fields=${defaults} /></details>
      <p class="soft small">
        ${managed_by === "file" ? "It belongs to runbell.yaml, and is changed there. " : ""}Last changed by ${changed_by}, <${Ago} time=${changed_at} />.
      </p>
    <//>`;
}
