// Proposals: exactly what would be sent, and a person's decision.
import { get, path, post } from "../api.js";
import { ask } from "../dialogs.js";
import { count, reveal, sentence } from "../format.js";
import { useLive, useScope } from "../state.js";
import { Ago, Badge, Empty, Facts, Field, html, Loaded, Pager, RunLink, Text } from "../ui.js";

const moving = ({ status }) => status === "queued" || status === "retrying";
const waiting = ({ held_by: [hold] }) => hold && `It is not sent until the ${hold.scope} is resumed.`;

/** With `only`, the fields that a proposal must have to be shown. */
export function Proposals({ id, status, cursor, only = {} }) {
  const query = { status, cursor, limit: 25, unresolved: status === "dead" || null };
  const load = async () => (id ? { items: [await get(path`/proposals/${id}`)] } : get("/proposals", query));
  const live = useLive(`${id} ${status} ${cursor}`, load, ({ items }) => items.some(moving) && 3000);
  return html`<${Loaded} live=${live}>${({ items, next }) => {
    const shown = items.filter((each) => Object.entries(only).every(([name, value]) => each[name] === value));
    const none = { proposed: "Nothing awaits approval.", dead: "No delivery is dead." }[status] ?? "No proposals yet";
    return html`
      ${shown.map((each) => html`<${Proposal} key=${each.id} proposal=${each} />`)}
      ${shown.length === 0 && html`<${Empty} title=${next ? "None on this page" : none}>A job makes a proposal with <code>run.propose</code>.<//>`}
      <${Pager} next=${next} />`;
  }}<//>`;
}

/** Adds line breaks to JSON without parsing it, which could round a number or reorder keys. */
function indented(body) {
  let depth = 0;
  const line = (step) => `\n${"  ".repeat(Math.min((depth += step), 20))}`;
  return body.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\],:]/g, (token) => {
    if (token.length > 1) return token;
    if (token === ":" || token === ",") return token + (token === ":" ? " " : line(0));
    return "{[".includes(token) ? token + line(1) : line(-1) + token;
  });
}

const Payload = ({ proposal: { body, size, payload_hash } }) => html`
  <div class="stack tight">
    <${Text} label="Payload" whole=${size < 2000}>${indented(body)}<//>
    ${reveal(body) !== body && html`<p class="note warn small">It holds invisible characters, which are shown as escapes.</p>`}
    <p class="soft small">${count(size, "byte")} · SHA-256 <code>${payload_hash}</code></p>
  </div>`;

export function Proposal({ proposal }) {
  const { id, status, endpoint, body } = proposal;
  const allowed = useScope(status === "dead" ? "operate" : "approve") && body != null;
  const button = (verb, style) =>
    html`<button class=${style} onClick=${() => decide(verb, proposal)}>${sentence(verb)}</button>`;
  return html`
    <article class="panel stack" aria-label="Proposal to ${endpoint}">
      <div class="row apart"><h2>Delivery to ${endpoint}</h2><${Badge} status=${status} /></div>
      <${Facts} of=${{
        "Run of": html`<${RunLink} id=${proposal.run_id}>${proposal.trigger}<//>`,
        Proposed: html`<${Ago} time=${proposal.created_at} />`,
        Expires: status === "proposed" && html`<${Ago} time=${proposal.expires_at} />`,
        "Approved by": proposal.approved_by,
        "Rejected by": proposal.rejected_by,
        "Dismissed by": proposal.dismissed_by,
        Reason: proposal.reason,
        Tries: proposal.attempts || null,
        "Last answer": proposal.last_status,
        "Next try": status === "retrying" && html`<${Ago} time=${proposal.wake_at} />`,
      }} />
      ${moving(proposal) && waiting(proposal) && html`<p class="note warn">${waiting(proposal)}</p>`}
      ${proposal.error && status !== "delivered" && html`<p class="note bad problem">${proposal.error}</p>`}
      ${body == null ? html`<a href=${path`#/approvals/${id}`}>See its payload</a>` : html`<${Payload} proposal=${proposal} />`}
      ${allowed && status === "proposed" && html`<div class="row wide">${button("approve", "primary")}${button("reject")}</div>`}
      ${allowed && status === "dead" && html`<div class="row wide">${button("retry", "primary")}${!proposal.dismissed_by && button("dismiss")}</div>`}
    </article>`;
}

// The question shows the payload again, as the list may have moved between the reading and the tap.
function decide(verb, proposal) {
  const payload = html`<${Payload} proposal=${proposal} />`,
    { endpoint, payload_hash } = proposal,
    held = waiting(proposal);
  const sending = html`${payload}${held && html`<p class="note warn">${held}</p>`}`;
  const [title, label, question, said] = {
    approve: [`Send this to ${endpoint}?`, held ? "Approve" : "Approve and send", sending, "Approved."],
    retry: [`Send this to ${endpoint} again?`, "Retry", sending, "Queued again."],
    dismiss: ["Give up on this delivery?", "Dismiss", payload, "Dismissed."],
    reject: [
      "Reject this proposal?",
      "Reject",
      html`${payload}<${Field} label="Reason" name="reason" autocomplete="off" autofocus />`,
      "Rejected.",
    ],
  }[verb];
  ask(title, label, question, async ({ reason }) => {
    const decided = await post(
      path`/proposals/${proposal.id}/${verb}`,
      verb === "approve" ? { payload_hash } : reason ? { reason } : {},
    );
    return moving(decided) ? `${said} ${waiting(decided) ?? "It is on its way."}` : said;
  });
}
