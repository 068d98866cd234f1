// Events: a row with what came of one, and finding them by id or entity.
import { get, withQuery } from "../api.js";
import { brief, money, reveal, sentence, uncoloured } from "../format.js";
import { go, useLive } from "../state.js";
import { Ago, At, Badge, Empty, EXACT, Facts, Field, Header, html, Json, Loaded, RunLink, triggerLink } from "../ui.js";

/** `event` has the `runs`, `outcome` and any `no_run` that the API gave it. */
export function EventRow({ event, name = event.entity ?? event.type, gist = brief(event.data), extra, open }) {
  const { runs, outcome, no_run } = event;
  return html`
    <li>
      <details open=${open}>
        <summary class="entry">
          <span class="state"><${Badge} ...${outcome ?? { status: "no run" }} /></span>
          <strong class="name clip">${reveal(name)}</strong>
          <span class="gist clip soft">${outcome?.left && html`<strong>${sentence(outcome.left)}. </strong>`}${gist}</span>
          <span class="extra soft small">${extra}</span>
          <span class="when soft small"><${Ago} time=${event.received_at} /></span>
        </summary>
        <div class="stack">
          <${Facts} of=${{
            Id: html`<code>${event.id}</code>`,
            Type: event.type,
            Entity: event.entity && html`<a href=${withQuery("#/events", { entity: event.entity })}>${event.entity}</a>`,
            Source: no_run && event.source,
            Arrived: html`<${At} time=${event.received_at} />`,
          }} />
          ${runs.map(Ran)}
          ${outcome && !runs.some(({ id }) => id === outcome.run) && html`<p><${RunLink} id=${outcome.run}>See the earlier run that is still ${outcome.status}<//></p>`}
          ${no_run?.map(NoRun)}
          ${no_run?.length === 0 && runs.length === 0 && html`<p>No trigger listens to its source.</p>`}
          ${!no_run && html`<p class="small"><a href=${withQuery("#/events", { id: event.id })}>See what each trigger made of it</a></p>`}
          <${Json} label="Event data" value=${event.data} />
        </div>
      </details>
    </li>`;
}

export const said = (run) => brief(run.status === "succeeded" ? run.result : uncoloured(run.error ?? run.note ?? ""));

const Ran = (run) => html`
  <p class="row">
    <${RunLink} id=${run.id}>${run.replay_of ? "Replay on" : "Run of"} ${run.trigger}<//><${Badge} ...${run} />
    <span class="soft small">
      ${[run.dismissed_by && `Dismissed by ${run.dismissed_by}`, said(run), run.usage.cost_microusd > 0 && money(run.usage.cost_microusd)].filter(Boolean).join(" · ")}
    </span>
  </p>`;

const NoRun = ({ trigger, reason, why }) =>
  html`<p><a href=${triggerLink(trigger)}>${trigger}</a> ${["pending", "expired"].includes(reason) ? "has no run to show" : "made no run"}: ${why}.</p>`;

/** The events that have this `id` or `entity`. */
export function Found({ cursor, ...wanted }) {
  const live = useLive(JSON.stringify([wanted, cursor]), () => get("/events", { ...wanted, cursor, limit: 20 }));
  const what = wanted.id ? "id" : "entity";
  return html`<${Loaded} live=${live}>${({ items, next, searched_to }) => html`
    ${
      items.length > 0
        ? html`<ul class="panel rows" aria-label="Events">${items.map((each) => html`<${EventRow} key=${each.ref} event=${each} open=${items.length === 1} />`)}</ul>`
        : next
          ? html`<${Empty} title="No event with that ${what} has been found yet." />`
          : html`<${Empty} title="No ${cursor ? "older" : "stored"} event has that ${what}.">
              It never arrived, has expired, or was refused. <a href="#/sources">A source's page</a> lists what it refused.<//>`
    }
    ${next && html`
      <p class="soft small">
        Searched back to <${At} time=${searched_to} />. <a href=${withQuery("#/events", { ...wanted, cursor: next })}>Search older events</a>
      </p>`}`}
  <//>`;
}

/** Under a list of runs that is filtered by an event's id. */
export const EventBehind = ({ id }) => id && html`<h2 class="part">The event</h2><${Found} id=${id} />`;

function FindEvent({ id, entity }) {
  function find(event) {
    event.preventDefault();
    go(withQuery("#/events", Object.fromEntries([...new FormData(event.target)].map(([name, text]) => [name, text.trim()]))));
  }
  return html`
    <search class="filters find">
      <form class="fields" key=${`${id} ${entity}`} onSubmit=${find}>
        <${Field} label="Event id" name="id" defaultValue=${id ?? ""} ...${EXACT} />
        <${Field} label="Entity" name="entity" defaultValue=${entity ?? ""} ...${EXACT} />
        <button>Find events</button>
      </form>
    </search>`;
}

export const Events = ({ query: { id, entity, cursor } }) => html`
  <${Header} title="Find an event" back="Sources" about="By its id, or by what it is about, with each trigger's run or why it made none." />
  <${FindEvent} id=${id} entity=${entity} />
  ${(id || entity) && html`<${Found} id=${id} entity=${entity} cursor=${cursor} />`}`;
