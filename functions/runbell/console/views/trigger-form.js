// Making or changing a trigger. The API checks it, and lists its next times, as it is typed.
import { useEffect, useState } from "../vendor/hooks.js";
import { call, gather, get, path, post } from "../api.js";
import { say, useAction } from "../dialogs.js";
import { clock } from "../format.js";
import { go, useLive, useScope } from "../state.js";
import { Ago, Empty, EXACT, Field, Header, html, Loaded, options, Problem, Section, triggerLink } from "../ui.js";
import { OWN_ZONE, ZONES } from "../zones.js";
import { fieldsOf, KINDS, patchOf, textsOf } from "./trigger-fields.js";

const STARTS_PAUSED = {
  trigger: "It starts paused, since it keeps the pause of the archived trigger that had this name.",
  job: "Its job is paused.",
  workspace: "The workspace is paused.",
};

function WithChoices({ children }) {
  const live = useLive("choices", () => Promise.all([gather("/jobs"), gather("/sources")]));
  const names = ({ items }) => items.map(({ name }) => name);
  return useScope("operate")
    ? html`<${Loaded} live=${live}>${([jobs, sources]) => children({ jobs: names(jobs), sources: names(sources) })}<//>`
    : html`<${Empty} title="Your token cannot make or change triggers.">That needs the operate scope.<//>`;
}

export function NewTrigger() {
  const bodyOf = (texts) => ({ ...fieldsOf(texts), name: texts.name?.trim() });
  const task = {
    verb: "Create trigger",
    check: (texts) => post("/triggers/preview", bodyOf(texts)),
    async save(texts) {
      const { name, held_by } = await post("/triggers", bodyOf(texts));
      go("#/triggers");
      say([`Made the trigger ${name}.`, ...held_by.map(({ scope }) => STARTS_PAUSED[scope])].join(" "));
    },
  };
  return html`
    <${Header} title="New trigger" back="Triggers" about="It joins a schedule or a source to a job that runbell.yaml declares." />
    <${WithChoices}>${(choices) => html`<${Form} isNew first=${textsOf({ job: choices.jobs[0], timezone: OWN_ZONE })} ...${choices} ...${task} />`}<//>`;
}

export function EditTrigger({ name }) {
  const live = useLive(name, () => get(path`/triggers/${name}`));
  return html`
    <${Header} title="Edit ${name}" back="Triggers" about="Only what you change is sent." />
    <${Loaded} live=${live}>${(latest) =>
      latest.managed_by === "file"
        ? html`<${Empty} title="This trigger belongs to runbell.yaml.">Change it there, and deploy.<//>`
        : html`<${WithChoices}>${(choices) => html`<${Editor} latest=${latest} choices=${choices} />`}<//>`}
    <//>`;
}

/** It edits the revision that it opened with, so that the API can tell if a colleague has changed it since. */
function Editor({ latest, choices }) {
  const [{ name, revision, written }, setBase] = useState(latest);
  const first = textsOf(written),
    place = path`/triggers/${name}`;
  const bodyOf = (texts) => ({ ...patchOf(fieldsOf(first), fieldsOf(texts)), name, revision });
  const task = {
    verb: "Save changes",
    check: (texts) => post("/triggers/preview?change=true", bodyOf(texts)),
    async save(texts) {
      await call("PATCH", place, bodyOf(texts));
      go(triggerLink(name));
      say(`Changed the trigger ${name}.`);
    },
    reload: () => get(place).then(setBase, (error) => say(error.message)),
  };
  return html`<${Form} key=${revision} first=${first} ...${choices} ...${task} />`;
}

function usePreview(texts, check) {
  const [preview, setPreview] = useState({});
  useEffect(() => {
    if (!texts[texts.kind]?.trim()) return setPreview({});
    let wanted = true;
    const checked = async () => ({ ...(await check(texts)), timeZone: texts.timezone });
    const timer = setTimeout(
      () =>
        checked()
          .catch((error) => ({ error }))
          .then((found) => wanted && setPreview(found)),
      350,
    );
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [texts]);
  return preview;
}

function Form({ isNew, first, jobs, sources, verb, check, save, reload }) {
  const [texts, setTexts] = useState(first);
  const preview = usePreview(texts, check);
  const { busy, error, start } = useAction(() => save(texts));
  const { kind } = texts;
  const change = ({ target: { name, value } }) => setTexts((before) => ({ ...before, [name]: value }));
  const input = (name) => ({ key: name, name, value: texts[name] ?? "", onInput: change });
  const exact = (name) => ({ ...input(name), ...EXACT });
  const choice = (name, names) => ({ ...input(name), as: "select", children: options([...new Set([...names, texts[name] ?? ""])]) });
  // The browser's picker cannot show seconds or an offset.
  const time = (name) => ({ ...exact(name), type: /^(\d{4}-\d\d-\d\dT\d\d:\d\d)?$/.test(first[name] ?? "") ? "datetime-local" : "text" });
  return html`
    <form class="split" onSubmit=${start}>
      <div class="panel stack">
        <div class="fields">
          ${isNew && html`<${Field} label="Name" required hint="Lower-case letters, digits, - and _" ...${exact("name")} />`}
          <${Field} label="Job" required ...${choice("job", jobs)} />
        </div>
        <fieldset class="row choices">
          <legend>When it runs</legend>
          ${Object.entries(KINDS).map(
            ([value, label]) => html`
            <label class="check"><input type="radio" name="kind" value=${value} checked=${value === kind} onInput=${change} />${label}</label>`,
          )}
        </fieldset>
        <div class="fields">
          ${kind === "cron" && html`<${Field} label="Cron" class="mono" required hint="Such as 0 7 * * thu" ...${exact("cron")} />`}
          ${kind === "every" && html`<${Field} label="Every" required hint="Such as 90m or 14d" ...${exact("every")} />`}
          ${kind === "every" && html`<${Field} label="Start" required ...${time("start")} />`}
          ${kind === "at" && html`<${Field} label="Time" required ...${time("at")} />`}
          ${kind !== "source" && html`<${Field} label="Time zone" ...${choice("timezone", ZONES)} />`}
          ${kind === "source" && html`<${Field} label="Source" required ...${choice("source", sources)} />`}
          ${kind === "source" && html`<${Field} label="Types" hint="Such as invoice.*, order.paid" ...${exact("types")} />`}
        </div>
        ${
          kind === "source"
            ? html`<${Field} label="Only when" as="textarea" rows="2" class="mono" hint="JMESPath over the event. Optional." ...${exact("when")} />`
            : html`<${Field} label="Data" as="textarea" rows="2" class="mono" hint="JSON, which each run gets as its event's data. Optional." ...${exact("data")} />`
        }
        <${Field} label="Prompt" as="textarea" rows="3" hint="Text that is handed to each run. Optional." ...${input("prompt")} />
        <${Limits} exact=${exact} isOpen=${!isNew} />
      </div>
      <div class="stack">
        <${Section} title=${kind === "source" ? "Check" : "Next times"}>
          <div role="status" class="stack"><${Preview} ...${preview} kind=${kind} isNew=${isNew} /></div>
        <//>
        <${Problem} error=${error} />
        ${reload && (error ?? preview.error)?.status === 409 && html`<button type="button" onClick=${reload}>Start again from the latest</button>`}
        <button class="primary" aria-disabled=${busy}>${verb}</button>
      </div>
    </form>`;
}

// The browser cannot point at an invalid field while it is folded away.
const unfold = ({ currentTarget }) => (currentTarget.open = true);

const Limits = ({ exact, isOpen }) => html`
  <details open=${isOpen} onInvalidCapture=${unfold}>
    <summary>Limits and owner</summary>
    <div class="stack">
      <div class="fields">
        <${Field} label="Timeout" placeholder="5m" ...${exact("timeout")} />
        <${Field} label="Attempts" inputmode="numeric" pattern="[1-9][0-9]*" title="A whole number, from 1" placeholder="3" ...${exact("attempts")} />
        <${Field} label="Dollars a day" inputmode="decimal" placeholder="No cap" ...${exact("cost_usd")} />
      </div>
      <${Field} label="Owner" hint="Who hears of its alerts: an email address, or a slack: address from runbell.yaml. Default: the job's owner." ...${exact("owner")} />
      <${Field} label="Other fields" as="textarea" class="mono" rows=${isOpen ? 8 : 3} ...${exact("more")}
        placeholder='{"cooldown": {"period": "1h"}}' hint="Any field of a trigger in runbell.yaml, as JSON. These join those above." />
    </div>
  </details>`;

function Preview({ times, held_by, timeZone, error, kind, isNew }) {
  if (error) return html`<p class="note bad problem">${error.message}</p>`;
  if (!times)
    return html`<p class="soft">${kind === "source" ? "Choose a source to have the trigger checked." : "They appear here as you type."}</p>`;
  const paused = ({ scope }) => (isNew || scope !== "trigger" ? STARTS_PAUSED[scope] : "It is paused.");
  return html`
    ${held_by.length > 0 && html`<p class="note warn">${held_by.map(paused).join(" ")} Nothing runs until that is resumed.</p>`}
    ${
      times.length === 0
        ? html`<p class="note good">It is valid${kind === "source" && ", and takes each event that matches"}.</p>`
        : html`
          <ol class="times">
            ${times.map((time) => html`<li class="row apart"><span>${clock(time, { timeZone })}</span><span class="soft small"><${Ago} time=${time} /></span></li>`)}
          </ol>`
    }`;
}
