// Charts of a trigger's last days, and the same figures as a table.
import { get, path } from "../api.js";
import { count, duration, money, number } from "../format.js";
import { useLive } from "../state.js";
import { html, Loaded, Section, tone } from "../ui.js";

// A reading costs more than the rest of the page, and changes slowly.
const EVERY = 300_000;
const [TOP, BASE, LEAST] = [14, 114, 3];
// Past this ratio of the largest day to the smallest, a plain scale would flatten the small ones.
const WIDE = 40;
const FROM_BELOW = ["dead", "escalated", "succeeded", "running", "queued", "waiting", "skipped", "cancelled"];
const LEGEND = { good: "succeeded", bad: "dead", warn: "escalated", busy: "not ended", idle: "skipped or cancelled" };

const sum = (values) => values.reduce((total, each) => total + each, 0);
const dateOf = ({ date }) => new Date(date).toLocaleDateString(undefined, { day: "numeric", month: "short", timeZone: "UTC" });
const short = (n) => n.toLocaleString("en", { notation: "compact", roundingMode: "floor" });
const tallied = ({ count, exact }) => (exact ? number(count) : count ? `at least ${number(count)}` : "not known");
const total = (tallies) => tallied({ count: sum(tallies.map(({ count }) => count)), exact: tallies.every(({ exact }) => exact) });
const tallyBar = ({ count, exact }) => ({ value: count, label: count ? short(count) + (exact ? "" : "+") : exact ? "" : "?" });
const spent = (day) => money(day.cost_microusd) + (day.tokens ? `, ${count(day.tokens, "token")}` : "");

function outcomesOf({ outcomes, sampled, expired }) {
  const each = Object.entries(outcomes).map(([status, n]) => `${n} ${status}`).join(", ");
  const read = sampled && each ? `in a sample of ${sum(Object.values(outcomes))}: ${each}` : each;
  return [expired && "past retention", read].filter(Boolean).join("; ");
}

function durationsOf({ durations, sampled }) {
  if (!durations) return "";
  const { median_ms, longest_ms, runs } = durations;
  return `median ${duration(median_ms)}, longest ${duration(longest_ms)}${sampled ? `, in a sample of ${runs}` : ""}`;
}

// A bar's `parts` share its height by their weights, from the bottom up.
const runsBar = (day) => ({
  ...tallyBar(day.runs),
  parts: FROM_BELOW.filter((status) => day.outcomes[status]).map((status) => [tone(status), day.outcomes[status]]),
  sampled: day.sampled,
  expired: day.expired,
  said: [tallied(day.runs), outcomesOf(day)].filter(Boolean).join(": "),
});

const failedBar = (day) => ({ ...tallyBar(day.failed), parts: [["bad", 1]], expired: day.expired, said: tallied(day.failed) });

function durationBar(day) {
  const { median_ms = 0, longest_ms = 0 } = day.durations ?? {};
  return {
    value: day.durations ? Math.max(median_ms, 1) : 0,
    behind: longest_ms,
    label: day.durations ? duration(longest_ms, 1) : day.expired ? "?" : "",
    parts: [["busy", 1]],
    sampled: day.sampled,
    expired: day.expired,
    said: durationsOf(day) || (day.expired ? "past retention" : "no run was timed"),
  };
}

function spendingBar(day, byTokens) {
  const value = byTokens ? day.tokens : day.cost_microusd;
  const dollars = value >= 1e8 ? `$${short(value / 1e6)}` : value < 10_000 ? "<1¢" : money(Math.round(value / 1e4) * 1e4);
  return { value, label: value ? (byTokens ? short(value) : dollars) : "", parts: [["warn", 1]], said: spent(day) };
}

function Chart({ title, about, days, bar, children }) {
  const bars = days.map(bar),
    values = bars.flatMap(({ value, behind }) => [value, behind]).filter(Boolean);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const isLog = most / least > WIDE,
    scale = isLog ? (value) => Math.log1p(value / least) : (value) => value;
  const heightOf = (value) => (value ? Math.max(LEAST, ((BASE - TOP) * scale(value)) / scale(most)) : 0);
  const slot = 100 / days.length;
  const columns = bars.map(({ value, behind, label, parts, sampled, expired, said }, place) => {
    const span = { x: `${(place + 0.14) * slot}%`, width: `${0.72 * slot}%` },
      middle = `${(place + 0.5) * slot}%`;
    const tallest = heightOf(Math.max(value, behind ?? 0));
    // Every part gets some height first, so that one failure in a hundred still shows.
    const floor = Math.min(LEAST, heightOf(value) / parts.length),
      spare = (heightOf(value) - floor * parts.length) / sum(parts.map(([, weight]) => weight));
    let y = BASE;
    return html`
      <g>
        <title>${dateOf(days[place])}: ${said}</title>
        ${expired && html`<rect class="gone" x="${place * slot}%" width="${slot}%" y="0" height=${BASE} />`}
        ${behind > 0 && html`<rect class="pale ${parts[0][0]}" ...${span} y=${BASE - tallest} height=${tallest} />`}
        ${value > 0 && parts.map(([style, weight]) => html`<rect class=${style} ...${span} y=${(y -= floor + spare * weight)} height=${floor + spare * weight} />`)}
        ${sampled && tallest > 0 && html`<rect class="sample" ...${span} y=${BASE - tallest} height=${tallest} />`}
        <text x=${middle} y=${BASE - tallest - 4} class=${label.length > 4 && (behind || value) < most && "long"}>${label}</text>
        <text x=${middle} y=${BASE + 14}>${Number(days[place].date.slice(8))}</text>
      </g>`;
  });
  return html`
    <figure class="chart">
      <figcaption><h3>${title}</h3><p class="soft small">${about}${isLog && " The scale is logarithmic."}</p></figcaption>
      <svg role="img" aria-label="${title} by day. ${about} The table below has every figure.">
        ${columns}<line x1="0" x2="100%" y1=${BASE} y2=${BASE} />
      </svg>
      ${children}
    </figure>`;
}

function Charts({ days }) {
  const [cost, tokens] = ["cost_microusd", "tokens"].map((unit) => sum(days.map((day) => day[unit])));
  const byTokens = !cost && tokens > 0;
  const legend = Object.entries(LEGEND).map(([style, text]) => html`<li class=${style}>${text}</li>`);
  return html`
    <div class="charts">
      <${Chart} title="Outcomes" days=${days} bar=${runsBar} about="Runs in all: ${total(days.map(({ runs }) => runs))}.">
        <ul class="row legend soft small">${legend}</ul>
      <//>
      <${Chart} title="Failures" days=${days} bar=${failedBar} about="Dead or escalated in all: ${total(days.map(({ failed }) => failed))}." />
      <${Chart} title="Durations" days=${days} bar=${durationBar} about="The median, and behind it the longest, with retries and waits." />
      <${Chart} title="Spending" days=${days} bar=${(day) => spendingBar(day, byTokens)}
        about="${byTokens ? "Bars are tokens. " : ""}In all: ${spent({ cost_microusd: cost, tokens })}." />
    </div>
    <ul class="legend soft small">
      ${days.some(({ sampled }) => sampled) && html`<li class="sample">Too many runs to read: the shares of outcomes and the durations are of a sample. Failures are counted apart, and + means at least.</li>`}
      ${days.some(({ expired }) => expired) && html`<li class="gone">Past retention: runs may be missing, and ? means not known. Spending is complete.</li>`}
    </ul>`;
}

const Figures = ({ days }) => html`
  <details>
    <summary>The figures as a table</summary>
    <div class="figures small" tabindex="0" role="group" aria-label="Figures by day">
      <table>
        <thead><tr>${["Day", "Runs", "Failed", "Outcomes", "Durations", "Spent"].map((each) => html`<th scope="col">${each}</th>`)}</tr></thead>
        <tbody>
          ${days.toReversed().map(
            (day) => html`
            <tr>
              <th scope="row">${dateOf(day)}</th>
              ${[tallied(day.runs), tallied(day.failed), outcomesOf(day), durationsOf(day), spent(day)].map((each) => html`<td>${each}</td>`)}
            </tr>`,
          )}
        </tbody>
      </table>
    </div>
  </details>`;

export function Activity({ name }) {
  const live = useLive(name, () => get(path`/triggers/${name}/activity`), () => EVERY);
  const days = live.data?.days;
  return html`
    <${Section} title="The last days" aside=${days && html`<span class="soft small">${dateOf(days[0])} to ${dateOf(days.at(-1))}, in UTC</span>`}>
      <${Loaded} live=${live}>${({ days }) => html`<${Charts} days=${days} /><${Figures} days=${days} />`}<//>
    <//>`;
}
