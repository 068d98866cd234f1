// The pages for what awaits a person: proposals to approve, and questions to answer.
import { get, withQuery } from "../api.js";
import { orMore } from "../format.js";
import { useLive } from "../state.js";
import { Header, html, Tabs } from "../ui.js";
import { Proposals } from "./approvals.js";
import { Questions } from "./questions.js";

const TABS = [
  ["To approve", "approvals", "proposed", "proposals"],
  ["To answer", "questions", "open", "questions"],
  ["Dead", "approvals", "dead", "dead_deliveries"],
  ["All proposals", "approvals", "all"],
  ["All questions", "questions", "all"],
];

function Which({ section, status, counts }) {
  const tabs = TABS.map(([label, place, each, counted]) => {
    const text = counts?.[counted]?.count > 0 ? `${label} (${orMore([counts[counted]])})` : label;
    return [text, withQuery(`#/${place}`, { status: each }), place === section && each === status];
  });
  return html`<${Tabs} label="Proposals and questions" tabs=${tabs} />`;
}

const useCounts = (id) => useLive("awaiting", async () => (id ? {} : get("/counts")));

export function Approvals({ parts: [id], query }) {
  const { data: counts } = useCounts(id);
  const { status = "proposed", cursor } = query;
  const asked = counts?.questions?.count > 0;
  const undelivered = counts?.dead_deliveries?.count > 0;
  return html`
    <${Header} title="Approvals" back=${id && "Approvals"} about="What runs propose to send. What you see is what is signed and delivered." />
    ${!id && html`<${Which} section="approvals" status=${status} counts=${counts} />`}
    ${asked && status === "proposed" && html`<p class="note warn"><a href="#/questions">Runs are waiting for answers to their questions.</a></p>`}
    ${undelivered && status === "proposed" && html`<p class="note bad"><a href="#/approvals?status=dead">Some deliveries are dead, and await a retry or a dismissal.</a></p>`}
    <${Proposals} id=${id} status=${status === "all" ? null : status} cursor=${cursor} />`;
}

export function QuestionsPage({ parts: [id], query: { status = "open", cursor } }) {
  const { data: counts } = useCounts(id);
  return html`
    <${Header} title=${id ? "Question" : "Questions"} back=${id && "Questions"} about=${!id && "What runs ask. Each goes on with the first answer that it gets."} />
    ${!id && html`<${Which} section="questions" status=${status} counts=${counts} />`}
    <${Questions} id=${id} status=${status === "all" ? null : status} cursor=${cursor} />`;
}
