// A run's history. After a wait or a hand-over it goes on under the same attempt's number.
import { useState } from "../vendor/hooks.js";
import { count, legible, money, number, sentence, took, uncoloured, words } from "../format.js";
import { At, Badge, html, Omitted, Section, Text } from "../ui.js";

const LATEST = 10;
const MORE = 100;
const MEANS = {
  running: "It is still running.",
  waiting: "It stopped here to wait, and gave up its worker.",
  handed_over: "It was past half of its timeout, so it left its next step to a new worker.",
};

export function Attempts({ run: { history } }) {
  const [shown, setShown] = useState(LATEST);
  const first = Math.max(history.length - shown, 0);
  return html`
    <${Section} title="Attempts" aside=${first > 0 && html`<button onClick=${() => setShown(shown + MORE)}>Show earlier (${number(first)})</button>`}>
      ${history.length === 0 && html`<p class="soft">The job has not been called.</p>`}
      ${history.map(
        (each, index) =>
          index >= first &&
          html`<${Attempt} key=${index} each=${each} continued=${history[index - 1]?.attempt === each.attempt} open=${index === history.length - 1} />`,
      )}
    <//>`;
}

const Attempt = ({ each, continued, open }) => html`
  <details class="attempt" open=${open}>
    <summary>
      Attempt ${each.attempt}${continued && ", continued"} <${Badge} status=${each.outcome === "waiting" ? "began a wait" : each.outcome} /> <span class="soft small">${took(each)}</span>
    </summary>
    <div class="stack">
      ${each.started_at && html`<p class="soft small">Started <${At} time=${each.started_at} />. ${MEANS[each.outcome]}</p>`}
      ${each.error && html`<p class="mono problem">${legible(each.error)}</p>`}
      ${each.log && html`<${Text} label="Log of attempt ${each.attempt}">${uncoloured(each.log)}<//>`}
      ${each.transcript && html`<h3>Transcript</h3><ol class="transcript">${each.transcript.map(Turn)}</ol>`}
      <${Omitted} of=${each} />
    </div>
  </details>`;

function Turn({ role, name, entries, text, calls, result, error, ...amounts }) {
  if (role === "gap") return html`<li class="soft">${count(entries, "turn")} left out</li>`;
  const spent = Object.entries(amounts).map(([unit, n]) =>
    unit === "cost_microusd" ? money(n) : `${number(n)} ${words(unit)}`,
  );
  return html`
    <li class="stack tight ${error ? "bad" : role === "model" ? "busy" : "idle"}">
      <p class="small"><strong class="toned">${sentence(role)} ${name}</strong> <span class="soft">${spent.join(" · ")}</span></p>
      ${[text, calls, result, error].map((part) => part && html`<${Text} label=${role}>${part}<//>`)}
    </li>`;
}
