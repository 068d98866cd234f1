// The cases of a queue: each event with its latest run.
import { gather, get, path } from "../api.js";
import { brief, money } from "../format.js";
import { go, useLive } from "../state.js";
import { Empty, Field, Header, here, html, Loaded, options, Pager, Tabs } from "../ui.js";
import { EventRow, said } from "./events.js";
import { STATUSES } from "./runs.js";

export function Cases({ parts: [chosen], query: { status, cursor } }) {
  const live = useLive("queues", async () =>
    (await gather("/sources")).items.filter(({ kind }) => kind === "queue").map(({ name }) => name),
  );
  return html`
    <${Header} title="Cases" about="Each event of a queue, with what came of it. Replay its run to reprocess a case." />
    <${Loaded} live=${live}>${(queues) => {
      const queue = chosen ?? queues[0];
      if (!queue)
        return html`<${Empty} title="No queues">A source with <code>queue: {}</code> in runbell.yaml is one.<//>`;
      return html`
        <${Tabs} label="Queues" tabs=${queues.map((name) => [name, path`#/cases/${name}`, name === queue])} />
        <div class="filters"><div class="fields">
          <${Field} label="Status" as="select" value=${status ?? ""} onChange=${({ target }) => go(here({ status: target.value }))}>
            <option value="">Any</option>${options(STATUSES)}
          <//>
        </div></div>
        <${Queue} name=${queue} status=${status} cursor=${cursor} />`;
    }}<//>`;
}

function Case({ id, event, run, outcome, cost_microusd }) {
  const ending = run && said(run);
  return html`<${EventRow}
    event=${{ ...event, outcome, runs: run ? [run] : [] }}
    name=${event.entity ?? id}
    gist=${html`${ending}<span class="input clip">${brief(event.data)}</span>`}
    extra=${cost_microusd > 0 && money(cost_microusd)}
  />`;
}

function Queue({ name, status, cursor }) {
  const live = useLive(`${name} ${status} ${cursor}`, () => get(path`/queues/${name}/cases`, { status, cursor }));
  return html`<${Loaded} live=${live}>${({ items, next }) => html`
    ${
      items.length > 0
        ? html`<ul class="panel rows">${items.map((each) => html`<${Case} key=${each.event.ref} ...${each} />`)}</ul>`
        : html`<${Empty} title="No ${status ?? ""} cases${next ? " on this page" : ""}">Send one with <code>runbell send</code> or <code>run.emit</code>.<//>`
    }
    <${Pager} next=${next} />`}
  <//>`;
}
