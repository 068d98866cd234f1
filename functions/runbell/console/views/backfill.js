// Making up a schedule's occurrences. The API's dry run comes first, and what it was asked is what is done.
import { path, post } from "../api.js";
import { ask, Done, open } from "../dialogs.js";
import { clock, count, number, sentence } from "../format.js";
import { Field, html, runsLink } from "../ui.js";
import { OWN_ZONE } from "../zones.js";

const LISTED = 3;

async function backfill(name, body) {
  const total = { matched: 0, done: 0, refused: [] };
  let cursor = null;
  do {
    const { matched, done, refused, next } = await post(path`/triggers/${name}/backfill`, { ...body, cursor });
    total.matched += matched;
    total.done += done;
    total.refused.push(...(refused ?? []));
    cursor = next;
  } while (cursor);
  return total;
}

const Refusals = ({ refused }) =>
  refused.slice(0, LISTED).map(({ message }) => html`<p class="note warn small">${sentence(message)}</p>`);

function confirm(name, body, { matched, refused }) {
  const span = `from ${clock(body.since)} to ${clock(body.until)}`;
  if (!matched) return open("Nothing to backfill", html`<p>No occurrence ${span} needs a run.</p><${Done} />`);
  ask(
    `Backfill ${name}?`,
    "Backfill",
    html`
    <p><strong>${count(matched, "occurrence")} ${span} ${matched === 1 ? "needs" : "need"} a run.</strong></p>
    <p class="soft">They run oldest first, one at a time, with today's code and limits.</p>
    ${refused.length > 0 && html`<p>Some of them will be refused, such as:</p>`}
    <${Refusals} refused=${refused} />`,
    async () => {
      const made = await backfill(name, body);
      return () =>
        open(
          `Made ${number(made.done)} of ${count(made.matched, "run")}`,
          html`<${Refusals} refused=${made.refused} /><${Done}><a href=${runsLink({ trigger: name })}>See the runs</a><//>`,
        );
    },
  );
}

const askForSpan = ({ name }) =>
  ask(
    `Backfill ${name}`,
    "Count",
    html`
    <p>This makes a run for each occurrence between two times, but for those that succeeded or have not ended. It counts them first.</p>
    <div class="fields">
      <${Field} label="Since" name="since" type="datetime-local" required hint="In ${OWN_ZONE}." />
      <${Field} label="Until" name="until" type="datetime-local" hint="Default: now." />
    </div>
    <label class="check"><input type="checkbox" name="forgotten" />Also forgotten ones, which may have succeeded: their record has expired, or the schedule has changed since</label>`,
    async ({ since, until, forgotten }) => {
      const body = { since: new Date(since), until: until ? new Date(until) : new Date(), forgotten: Boolean(forgotten) };
      const counted = await backfill(name, { ...body, dry_run: true });
      return () => confirm(name, body, counted);
    },
  );

export const BackfillButton = ({ trigger }) => html`<button onClick=${() => askForSpan(trigger)}>Backfill</button>`;
