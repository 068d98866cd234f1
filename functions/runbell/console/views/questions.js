// Questions that runs ask, and a person's answer.
import { useState } from "../vendor/hooks.js";
import { get, jsonOf, path, post } from "../api.js";
import { ask, Done, open, useAction } from "../dialogs.js";
import { reveal } from "../format.js";
import { useLive, useScope } from "../state.js";
import { Ago, Badge, Empty, EXACT, Facts, Field, html, Json, Loaded, Omitted, Pager, Problem, RunLink, Value } from "../ui.js";

const HEADLINE = 200;

/** One by its `id`, or a page of them. */
export function Questions({ id, status, trigger, cursor }) {
  const load = async () =>
    id ? { items: [await get(path`/questions/${id}`)] } : get("/questions", { status, cursor, limit: 25 });
  const live = useLive(`${id} ${status} ${cursor}`, load);
  return html`
    <${Loaded} live=${live}>${({ items, next }) => {
      const shown = items.filter((each) => !trigger || each.trigger === trigger);
      const none = next ? "None on this page" : status ? `No question is ${status}.` : "No questions yet";
      return html`
        ${shown.map((each) => html`<${Question} key=${each.id} question=${each} />`)}
        ${shown.length === 0 && html`<${Empty} title=${none}>A job asks with <code>run.ask</code>.<//>`}
        <${Pager} next=${next} />`;
    }}<//>
    ${live.error?.status === 404 && html`<p class="soft">If the message names another workspace, sign in with a token for that one.</p>`}`;
}

function Question({ question }) {
  const { status, data } = question,
    text = reveal(question.question),
    isOpen = status === "open";
  return html`
    <article class="panel stack" aria-label="Question from ${question.trigger}">
      <div class="row apart">
        <h2 class="asked">${text.length > HEADLINE ? `From ${question.trigger}` : text}</h2>
        <${Badge} status=${isOpen ? "awaits an answer" : status} />
      </div>
      ${text.length > HEADLINE && html`<p class="asked">${text}</p>`}
      <${Facts} of=${{
        "Run of": html`<${RunLink} id=${question.run}>${question.trigger}<//>`,
        To: question.to,
        Asked: html`<${Ago} time=${question.created_at} />`,
        Expires: isOpen && html`<${Ago} time=${question.expires_at} />`,
      }} />
      ${data != null && html`<${Value} label="Data" value=${data} />`}
      <${Omitted} of=${question} />
      <${isOpen ? Reply : Ending} question=${question} />
    </article>`;
}

function Ending({ question: { status, answered_by, value, ended_at } }) {
  const when = html`<${Ago} time=${ended_at} />`;
  if (status === "expired") return html`<p class="note warn">It expired ${when}, with no answer.</p>`;
  if (status === "cancelled")
    return html`<p class="note idle">It was cancelled ${when}: its run ended, or no longer asks this.</p>`;
  return html`<p class="note good">Answered by ${answered_by} ${when}.</p><${Json} label="Answer" value=${value} />`;
}

function Reply({ question }) {
  if (!useScope("approve"))
    return html`<p class="note warn">Your token cannot answer, as it lacks the <code>approve</code> scope. Sign in with one that has it.</p>`;
  if (!question.choices) return html`<${Written} question=${question} />`;
  return html`
    <div class="row wide answers" role="group" aria-label="Choices">
      ${question.choices.map((choice) => html`<button onClick=${() => confirmAnswer(question, choice)}>${reveal(choice)}</button>`)}
    </div>`;
}

function Written({ question }) {
  const [isJson, setJson] = useState(false);
  const { error, start } = useAction(({ text }) => {
    if (!text.trim()) throw new Error("Write an answer first.");
    confirmAnswer(question, isJson ? jsonOf(text, "The answer") : text, isJson);
  });
  return html`
    <form class="stack tight" onSubmit=${start}>
      <${Field} label="Your answer" name="text" as="textarea" rows="3" class=${isJson ? "mono" : ""} ...${isJson && EXACT} />
      <${Problem} error=${error} />
      <div class="row apart">
        <label class="check"><input type="checkbox" checked=${isJson} onChange=${({ target }) => setJson(target.checked)} /> Send it as JSON, not as text</label>
        <button class="primary">Answer</button>
      </div>
    </form>`;
}

// The question is shown again, as the list may have moved between the reading and the tap.
const confirmAnswer = ({ id, question }, value, isJson) =>
  ask(
    "Send this answer?",
    "Send answer",
    html`
    <p class="asked">${reveal(question)}</p>
    <${isJson ? Json : Value} label="Answer" value=${value} />
    <p class="soft small">The run goes on with it, and it cannot be changed.</p>`,
    async () => {
      try {
        await post(path`/questions/${id}/answer`, { value });
        return "Answered. The run goes on.";
      } catch (error) {
        if (error.status !== 409) throw error;
        const ended = await get(path`/questions/${id}`);
        return () => open("Too late: your answer was not taken", html`<${Ending} question=${ended} /><${Done} />`);
      }
    },
  );
