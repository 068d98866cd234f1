// The pages for what awaits a person: proposals to approve, and questions to answer.
import { get, withQuery } from "../api.js";
import { useLive } from "../state.js";
import { Header, html, Tabs } from "../ui.js";
import { Proposals } from "./approvals.js";
import { Questions } from "./questions.js";

const COUNTED = 9;

export async function awaiting() {
  const [proposals, questions, dead] = await Promise.all([
    get("/proposals", { status: "proposed", limit: COUNTED }),
    get("/questions", { status: "open", limit: COUNTED }),
    get("/proposals", { unresolved: true, limit: COUNTED }),
  ]);
  return { proposals, questions, dead };
}

const TABS = [
  ["To approve", "approvals", "proposed", "proposals"],
  ["To answer", "questions", "open", "questions"],
  ["Dead", "approvals", "dead", "dead"],
  ["All proposals", "approvals", "all"],
  ["All questions", "questions", "all"],
];

function Which({ section, status, counts }) {
  const tabs = TABS.map(([label, place, each, counted]) => {
    const { items = [], next } = counts?.[counted] ?? {};
    const text = items.length > 0 ? `${label} (${items.length}${next ? "+" : ""})` : label;
    return [text, withQuery(`#/${place}`, { status: each }), place === section && each === status];
  });
  return html`<${Tabs} label="Proposals and questions" tabs=${tabs} />`;
}

const useCounts = (id) => useLive("awaiting", async () => (id ? {} : awaiting()));

export function Approvals({ parts: [id], query }) {
  const { data: counts } = useCounts(id);
  const { status = "proposed", cursor } = query;
  const asked = counts?.questions?.items.length > 0;
  const undelivered = counts?.dead?.items.length > 0;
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
