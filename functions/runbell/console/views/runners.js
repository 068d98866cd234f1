// The runners of each pool, with the runs that they hold.
import { gather } from "../api.js";
import { useLive } from "../state.js";
import { Ago, Badge, Empty, Facts, Header, html, Loaded, RunLink, runsLink } from "../ui.js";

export const Runners = () => html`
  <${Header} title="Runners" about="They run a pool's jobs on your own machines.">
    <a href=${runsLink({ status: "waiting", reason: "runner" })}>Runs that wait for one</a>
  <//>
  <${RunnerList} />`;

export function RunnerList({ pool }) {
  const live = useLive(`runners ${pool}`, () => gather("/runners", { pool }));
  return html`<${Loaded} live=${live}>${({ items }) =>
    items.length > 0
      ? html`<div class="cards">${items.map((each) => html`<${Runner} key=${each.id} ...${each} />`)}</div>`
      : html`<${Empty} title="No runners">Give a job a <code>runner</code>, then start one with <code>runbell runner ${pool ?? "POOL"}</code>.<//>`}
  <//>`;
}

const Runner = ({ name, pool, state, slots, runs, token, lacks, differs, started_at, last_seen_at }) => html`
  <article class="panel card" aria-label=${name}>
    <div class="row apart"><h2 class="clip">${name}</h2><${Badge} status=${state} /></div>
    <${Facts} of=${{
      Pool: pool,
      "Slots in use": `${runs.length} of ${slots ?? "?"}`,
      "Last seen": html`<${Ago} time=${last_seen_at} />`,
      Started: html`<${Ago} time=${started_at} />`,
      Token: token,
    }} />
    ${lacks.length > 0 && html`<p class="note bad">Its copy of the app lacks ${lacks.join(", ")}.</p>`}
    ${differs.length > 0 && html`<p class="note warn">Its copy of ${differs.join(", ")} differs from the deployed one.</p>`}
    ${runs.map((id) => html`<p key=${id} class="clip"><${RunLink} id=${id} /></p>`)}
  </article>`;
