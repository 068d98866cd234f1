// Unresolved runs by cause, and what is left to do about each, as the API counts them.
import { useState } from "../vendor/hooks.js";
import { get } from "../api.js";
import { count, legible, number, reveal } from "../format.js";
import { refresh, useLive, useMe } from "../state.js";
import { Ago, Badge, Empty, html, Loaded, RunLink, runsLink } from "../ui.js";
import { addUp, BulkButton, describe, leftInWords } from "./bulk.js";
import { Settle } from "./operations.js";

const SHOWN = 20;
const MORE_PAGES = 5;

/** A page counts only the runs that it read, so the pages' counts are added up. */
async function readPages(filters, pages) {
  const causes = new Map(),
    whole = { replaced: 0, next: null };
  do {
    const { items, replaced, next, as_of, left_words } = await get("/failures", { ...filters, limit: 100, cursor: whole.next });
    for (const part of items) {
      const known = causes.get(part.id);
      const sums = known && { count: known.count + part.count, left: addUp(known.left, part.left), triggers: addUp(known.triggers, part.triggers) };
      causes.set(part.id, { ...(known ?? part), ...sums });
    }
    Object.assign(whole, { replaced: whole.replaced + replaced, next, left_words, as_of: whole.as_of ?? as_of });
  } while (whole.next && --pages);
  const items = [...causes.values()].sort((a, b) => b.count - a.count);
  return { ...whole, items, left: items.map(({ left }) => left).reduce(addUp, {}) };
}

const canReplay = (left) => left.replay + left.replay_again > 0;

/** `filters` names a status. */
export function Failures({ filters }) {
  const { status, trigger } = filters,
    { workspace } = useMe();
  const [depth] = useState({ pages: 1 });
  const [shown, setShown] = useState(SHOWN);
  const pace = ({ left }) => (left.replaying ? 5000 : 15_000) * depth.pages;
  const live = useLive(JSON.stringify(filters), () => readPages(filters, depth.pages), pace);
  function readOn() {
    depth.pages += MORE_PAGES;
    refresh();
  }
  return html`<${Loaded} live=${live}>${({ items, left, left_words, replaced, next, as_of }) => {
    const total = items.reduce((sum, each) => sum + each.count, 0);
    if (!total && !next)
      return replaced
        ? html`<${Empty} title="${count(replaced, `${status} run`)} had a replay that failed too."><a href=${runsLink({ group: "error", trigger })}>See how it failed</a><//>`
        : html`<${Empty} title="No ${status} run is unresolved.">There is nothing to do here in the workspace ${workspace}.<//>`;
    // What fails after this was read has not been shown, and so is not chosen.
    const all = { filters: { ...filters, as_of }, what: describe(filters) };
    return html`
      <section class="panel stack">
        <div class="row apart">
          <h2>${next && "At least "}${count(total, `${status} run`)}, ${count(items.length, "cause")}</h2>
          <div class="row wide">
            ${(canReplay(left) || next) && html`<${BulkButton} primary verb="replay" ...${all}>Replay all<//>`}
            <${BulkButton} verb="dismiss" ...${all}>Dismiss all<//>
          </div>
        </div>
        <ul class="causes">
          ${items.slice(0, shown).map((each) => html`<${Cause} key=${each.id} cause=${each} left_words=${left_words} filters=${filters} as_of=${as_of} partial=${next} />`)}
        </ul>
        ${items.length > shown && html`<p><button onClick=${() => setShown(items.length)}>Show ${count(items.length - shown, "rarer cause")}</button></p>`}
        ${
          next &&
          html`
          <div class="note warn row apart">
            <span>Only the latest ${number(total)} are counted, and older runs may have other causes. The buttons reach those too.</span>
            <button onClick=${readOn}>Count older runs</button>
          </div>`
        }
      </section>`;
  }}<//>`;
}

function Cause({ cause, left_words, filters: given, as_of, partial }) {
  const { left } = cause,
    triggers = Object.keys(cause.triggers),
    filters = { ...given, cause: cause.id };
  const these = { filters: { ...filters, as_of }, what: describe(filters) };
  const error = cause.count === 1 && !cause.sample_error?.includes("\n") ? cause.sample_error : cause.error;
  return html`
    <li>
      <strong class="figure">${number(cause.count)}${partial && "+"}<span class="unseen"> ${cause.count === 1 ? "run" : "runs"}</span></strong>
      <div class="stack tight">
        <p class="mono">${legible(error ?? "") || "No error was recorded."}</p>
        <p class="row soft small">
          <${Badge} ...${cause} />
          <span>${triggers.slice(0, 3).join(", ")}${triggers.length > 3 && ` and ${triggers.length - 3} more`}</span>
          <${RunLink} id=${cause.sample}>Latest, <${Ago} time=${cause.last_at} /><//>
          ${(cause.count > 1 || partial) && html`<a href=${runsLink(filters)}>List them</a>`}
        </p>
        ${left.replay < cause.count && html`<p class="small toned ${left.replaying === cause.count ? "busy" : "warn"}">${leftInWords(left, left_words)}</p>`}
        ${cause.unsettled.map(
          ({ run, job, key }) => html`
          <div key=${run + key} class="row apart unsettled">
            <${RunLink} id=${run}><code>${reveal(key)}</code><//><${Settle} run=${run} job=${job} name=${key} />
          </div>`,
        )}
      </div>
      <div class="row">
        ${(canReplay(left) || partial) && html`<${BulkButton} verb="replay" ...${these}>Replay<//>`}
        <${BulkButton} verb="dismiss" ...${these}>Dismiss<//>
      </div>
    </li>`;
}
