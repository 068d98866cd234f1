// Pausing and resuming a trigger, a job or the workspace.
import { path, post } from "../api.js";
import { ask } from "../dialogs.js";
import { useScope } from "../state.js";
import { Ago, Field, html, Icon } from "../ui.js";

const askToPause = (place, what) =>
  ask(
    `Pause ${what}?`,
    "Pause",
    html`
    <p>Events are still taken in, and their runs wait. Scheduled runs are skipped. What is running now finishes.</p>
    <${Field} label="Reason" name="reason" maxlength="1000" autocomplete="off" hint="Optional. It is shown beside your token's name." />`,
    async ({ reason }) => {
      await post(`${place}/pause`, { reason: reason || null });
      return `Paused ${what}.`;
    },
  );

const askToResume = (place, what) =>
  ask(
    `Resume ${what}?`,
    "Resume",
    html`<p>Runs that waited go on, unless another pause holds them. Skipped occurrences are not made up.</p>`,
    async () => {
      await post(`${place}/resume`);
      return `Resumed ${what}.`;
    },
  );

export const PauseButton = ({ place, what, pause, label }) =>
  useScope("operate") &&
  html`
  <button onClick=${() => (pause ? askToResume : askToPause)(place, what)}>
    <${Icon} name=${pause ? "play" : "pause"} />${label ?? (pause ? "Resume" : "Pause")}
  </button>`;

export const PauseNote = ({ what, pause, children }) =>
  pause &&
  html`
  <div class="note warn row apart">
    <p><strong>${what}</strong> by ${pause.by}, <${Ago} time=${pause.at} />${pause.reason && `: ${pause.reason}`}</p>
    ${children}
  </div>`;

const HELD = { trigger: "Paused", job: "Its job is paused" };

/** Each pause that stops a trigger. The workspace's has its note at the top of every page. */
export const Holds = ({ trigger: { held_by, job } }) =>
  held_by
    .filter(({ scope }) => scope !== "workspace")
    .map(
      (hold) => html`
      <${PauseNote} what=${HELD[hold.scope]} pause=${hold}>
        ${hold.scope === "job" && html`<${PauseButton} place=${path`/jobs/${job}`} what="the job ${job}" pause label="Resume job" />`}
      <//>`,
    );
