// A run's durable calls as a timeline, a page at a time. It opens at the end, which is where the run is.
import { useState } from "../vendor/hooks.js";
import { get, path, withQuery } from "../api.js";
import { brief, clock, count, number, relative, reveal, took } from "../format.js";
import { useLive } from "../state.js";
import { At, Badge, Facts, html, Json, Loaded, Omitted, RunLink, Section, tone } from "../ui.js";

const PAGE = 25;
const SHORT_TIME = { weekday: undefined, year: undefined, timeZoneName: undefined, second: "2-digit" };

export function Steps({ run, every }) {
  // A cursor leads only away from the end that it began at, so the way back is remembered.
  const [{ order, trail }, setPlace] = useState({ order: "newest", trail: [] });
  const cursor = trail.at(-1);
  const [last] = useState({});
  const live = useLive(
    `${order} ${cursor} ${run.status}`,
    async () => ({ ...(await get(path`/runs/${run.id}/steps`, { order, cursor, limit: PAGE })), order, trail }),
    () => every,
  );
  // The last page stays while the next loads, so that nothing jumps and the buttons keep the focus.
  const page = (last.page = live.data ?? last.page);
  if (!live.error && !(page?.items.length || page?.next || page?.trail.length)) return null;
  return html`
    <${Section} title="Steps" aside=${page && html`<${Pages} ...${page} onMove=${setPlace} />`}>
      <${Loaded} live=${{ ...live, data: page }}>${({ items, order }) => html`
        <ol class="timeline" aria-label="Steps">
          ${(order === "newest" ? items.toReversed() : items).map(
            (step) => html`<${Step} key=${step.number} step=${step} run=${run} />`,
          )}
        </ol>`}
      <//>
    <//>`;
}

function Pages({ order, trail, next, onMove }) {
  const onward = next && { order, trail: [...trail, next] },
    back = trail.length > 0 && { order, trail: trail.slice(0, -1) };
  const [earlier, later] = order === "newest" ? [onward, back] : [back, onward];
  const moves = {
    First: earlier && { order: "oldest", trail: [] },
    Earlier: earlier,
    Later: later,
    Latest: later && { order: "newest", trail: [] },
  };
  return (
    (earlier || later) &&
    html`
    <nav class="row moves" aria-label="Pages of steps">
      ${Object.entries(moves).map(([label, place]) => html`<button disabled=${!place} onClick=${() => onMove(place)}>${label}</button>`)}
    </nav>`
  );
}

const ended = ({ total, ended }) => `${number(ended)} of ${count(total, "case")} ended`;

function gist({ kind, status, result, note, until, cases }) {
  if (status === "waiting")
    return kind === "sleep" ? `Ends ${relative(until)}` : `${cases ? ended(cases) : reveal(note)}; times out ${relative(until)}`;
  if (cases) return `${ended(cases)}, ${number(cases.succeeded)} succeeded`;
  if (status === "expired") return kind === "ask" ? "No answer came in time" : "No event came in time";
  if (kind === "ask" && result) return `${brief(result.value)}, by ${result.by}`;
  return kind === "wait" && result ? brief(`${result.type} ${brief(result.data)}`) : brief(result);
}

function Step({ step, run }) {
  const [isOpen, setOpen] = useState(false); // A result may be megabytes, so it is drawn only when asked for.
  return html`
    <li class=${tone(step.status)}>
      <details onToggle=${({ target }) => setOpen(target.open)}>
        <summary class="entry">
          <span class="name clip"><span class="kind soft small">${step.kind}</span> ${reveal(step.name)}</span>
          <span class="state"><${Badge} status=${step.status} /></span>
          <span class="gist clip soft">${gist(step)}</span>
          <span class="extra soft small">${took(step)}</span>
          <time class="when soft small" datetime=${step.started_at}>${clock(step.started_at, SHORT_TIME)}</time>
        </summary>
        ${isOpen && html`<${StepInFull} step=${step} run=${run} />`}
      </details>
    </li>`;
}

function StepInFull({ step, run }) {
  const at = (time) => time && html`<${At} time=${time} />`;
  return html`
    <div class="stack">
      <${Facts} of=${{
        Name: reveal(step.name),
        Started: at(step.started_at),
        Ended: at(step.ended_at),
        [step.kind === "sleep" ? "Until" : "Time limit"]: at(step.until),
        Wait: step.kind === "wait" && reveal(step.note),
        Question: step.question && html`<a href=${path`#/questions/${step.question}`}>See the question</a>`,
        "Kept from": step.run !== run.id && html`<${RunLink} id=${step.run}>An earlier run<//>`,
      }} />
      ${step.cases?.total > 0 && html`<${Progress} ...${step.cases} />`}
      ${step.result != null && html`<${Json} label="Result of ${step.name}" value=${step.result} />`}
      <${Omitted} of=${step} />
    </div>`;
}

/** Of a map. */
export function Progress(cases) {
  const failed = cases.ended - cases.succeeded,
    place = path`#/cases/${cases.queue}`;
  return html`
    <div class="meter small ${failed > 0 ? "warn" : cases.ended < cases.total ? "busy" : "good"}">
      <p class="row apart">
        <span>${ended(cases)}: ${number(cases.succeeded)} succeeded${failed > 0 && `, ${number(failed)} did not`}</span>
        <span class="row">
          <a href=${place}>Cases of ${cases.queue}</a>
          ${failed > 0 && html`<a href=${withQuery(place, { status: "dead" })}>Dead cases</a>`}
        </span>
      </p>
      <progress value=${cases.ended} max=${cases.total} aria-label="Cases that have ended" />
    </div>`;
}
