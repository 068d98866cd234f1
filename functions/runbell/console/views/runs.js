// The list of runs, with its filters.
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { gather, get, path } from "../api.js";
import { money, sentence, took, words } from "../format.js";
import { go, useLive } from "../state.js";
import { Ago, Badge, Empty, EXACT, Field, Header, here, html, Loaded, options, Pager, Tabs } from "../ui.js";
import { BulkButton, describe } from "./bulk.js";
import { EventBehind, said } from "./events.js";
import { Failures } from "./failures.js";

export const STATUSES = ["queued", "running", "waiting", "succeeded", "skipped", "cancelled", "escalated", "dead"];
const RARE = ["job", "reason", "event_id", "since", "until"];

export function Runs({ query }) {
  const filters = Object.fromEntries(
    ["trigger", "status", "cause", ...RARE].filter((name) => query[name]).map((name) => [name, query[name]]),
  );
  const grouped = query.group === "error";
  const tabs = [
    ["All runs", here({ group: null }), !grouped],
    ["Failures by cause", here({ group: "error", status: null, cause: null }), grouped],
  ];
  return html`
    <${Header} title="Runs" />
    <${Tabs} label="How to show runs" tabs=${tabs} />
    <${Filters} filters=${filters} statuses=${!grouped} />
    ${filters.cause && html`<p class="note idle">These are the runs of one cause. <a href=${here({ cause: null })}>Show the others too</a></p>`}
    ${
      grouped
        ? ["dead", "escalated"].map((status) => html`<${Failures} filters=${{ ...filters, status }} />`)
        : html`<${RunList} filters=${filters} cursor=${query.cursor} />`
    }
    <${EventBehind} id=${filters.event_id} />`;
}

const localTime = (time) => {
  const instant = new Date(time);
  return isNaN(instant) ? "" : new Date(instant - instant.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
};

const instant = (value, add) => new Date(Number(new Date(value)) + add).toISOString();
// What each field's text means to the API.
const TYPED = {
  since: (value) => instant(value, 0),
  until: (value) => instant(value, 59_999), // The field has no seconds, so it stands for its whole minute.
  reason: (value) => value.split(":").at(-1).trim().toLowerCase().replace(/\s+/g, "_"), // As a badge has it.
};

function Filters({ filters, statuses }) {
  const { data } = useLive(
    "names",
    () => gather("/triggers"),
    () => 300_000,
  );
  const [unfolded] = useState(RARE.some((name) => filters[name]));
  const form = useRef();
  // A link, or the back button, can change these filters after they were typed.
  useLayoutEffect(
    () => form.current.reset(),
    RARE.map((name) => filters[name]),
  );
  const names = [...new Set([...(data?.items.map(({ name }) => name) ?? []), filters.trigger].filter(Boolean))].sort();
  const choose = ({ target }) => go(here({ [target.name]: target.value }));
  function apply(event) {
    event.preventDefault();
    const given = [...new FormData(event.target)].map(([name, value]) => [name, value && (TYPED[name]?.(value) ?? value.trim())]);
    go(here(Object.fromEntries(given)));
  }
  return html`
    <search class="stack tight filters">
      <div class="fields">
        <${Field} label="Trigger" name="trigger" as="select" value=${filters.trigger ?? ""} onChange=${choose}>
          <option value="">Any</option>${options(names)}
        <//>
        ${
          statuses &&
          html`
          <${Field} label="Status" name="status" as="select" value=${filters.status ?? ""} onChange=${choose}>
            <option value="">Any</option>${options(STATUSES)}
          <//>`
        }
      </div>
      <details open=${unfolded}>
        <summary class="soft small">More filters</summary>
        <form class="fields" ref=${form} onSubmit=${apply}>
          <${Field} label="Job" name="job" defaultValue=${filters.job ?? ""} ...${EXACT} />
          <${Field} label="Reason" name="reason" defaultValue=${words(filters.reason ?? "")} ...${EXACT} />
          <${Field} label="Event id" name="event_id" defaultValue=${filters.event_id ?? ""} ...${EXACT} />
          <${Field} label="Since" name="since" type="datetime-local" defaultValue=${localTime(filters.since)} />
          <${Field} label="Until" name="until" type="datetime-local" defaultValue=${localTime(filters.until)} />
          <button>Apply</button>
        </form>
      </details>
    </search>`;
}

export function RunList({ filters, cursor }) {
  const live = useLive(JSON.stringify([filters, cursor]), () => get("/runs", { ...filters, cursor }));
  const filtered = Object.keys(filters).length > 0;
  return html`<${Loaded} live=${live}>${({ items, next, in_bulk }) => html`
    ${
      filters.status &&
      in_bulk &&
      html`
      <div class="row">
        ${in_bulk.map(
          (verb) => html`
          <${BulkButton} verb=${verb} filters=${{ ...filters, ...(!cursor && { until: items[0].created_at }) }} what=${describe(filters)}>${sentence(verb)} all that match<//>`,
        )}
      </div>`
    }
    ${
      items.length > 0
        ? html`<ul class="panel rows">${items.map((run) => html`<${RunRow} key=${run.id} run=${run} />`)}</ul>`
        : next
          ? html`<${Empty} title="None of the runs read so far match.">Older ones may.<//>`
          : filtered
            ? html`<${Empty} title="No run matches."><a href="#/runs">See every run</a><//>`
            : html`<${Empty} title="No runs yet">Each firing of a trigger appears here, even one that is skipped.<//>`
    }
    <${Pager} next=${next} />`}
  <//>`;
}

function gist(run) {
  const fate = run.dismissed_by
    ? "Dismissed. "
    : run.resolved_by
      ? "Resolved by a replay. "
      : run.replayed_by
        ? "Replayed. "
        : "";
  if (run.still_running) return "Its code is still running.";
  return fate + said(run);
}

export const RunRow = ({ run, current }) => html`
  <li>
    <a class="entry" href=${path`#/runs/${run.id}`} aria-current=${current ? "true" : null}>
      <span class="state"><${Badge} ...${run} /></span>
      <strong class="name clip">${run.trigger}</strong>
      <span class="gist clip soft">${gist(run)}</span>
      <span class="extra soft small">${[run.usage.cost_microusd > 0 && money(run.usage.cost_microusd), took(run)].filter(Boolean).join(" · ")}</span>
      <span class="when soft small"><${Ago} time=${run.created_at} /></span>
    </a>
  </li>`;
