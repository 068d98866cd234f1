"""The shape of runbell.yaml. Rules that span several keys are with the compiler of each section."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from runbell.config import values as v

Overflow = Literal["queue", "skip"]


def about(description: str, default: Any = None, **options: Any) -> Any:
    """A default is written as a user would write it. `...` makes the key required."""
    return Field(default, description=description, **options)


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_default=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            name: value for name, value in data.items() if value is not None or name not in cls.known_keys()
        }

    @classmethod
    def known_keys(cls) -> dict[str, Any]:
        """Each key as it is written, and its type."""
        return {field.alias or name: field.annotation for name, field in cls.model_fields.items()}

    @property
    def written(self) -> set[str]:
        """The keys that the user set."""
        return {type(self).model_fields[name].alias or name for name in self.model_fields_set}


class Caps(Model):
    tokens: v.Count | None = about("Most model tokens.")
    cost_microusd: v.Money | None = about("Most dollars.", alias="cost_usd")


class WindowCaps(Caps):
    runs: v.Count | None = about("Most runs started.")


class RunCaps(Caps):
    actions: v.Count | None = about("Most actions: calls by run.once, run.idempotent and an agent's tools.")
    external_calls: v.Count | None = about("Most external calls, deliveries included.")


class Budget(Model):
    hourly: WindowCaps | None = about("Caps for each UTC clock hour.")
    daily: WindowCaps | None = about("Caps for each UTC day.")
    overflow: Overflow = about("Whether event runs wait for the next window or are skipped.", "queue")


class TriggerBudget(Budget):
    run: RunCaps | None = about("Caps for one run, over all its attempts.")


class Concurrency(Model):
    limit: Annotated[v.Whole, v.between(1, 1000)] = about("Most runs at once, 1 to 1000.", 10)
    key: v.Expr | None = about("Expr: one run at a time per value, within the limit.")
    overflow: Overflow = about("Whether a run with no slot waits or is skipped.", "queue")


class Retry(Model):
    attempts: Annotated[v.Whole, v.between(1, 100)] = about("Attempts in all, 1 to 100.", 3)
    initial: v.Duration = about("The longest first wait. It doubles with each attempt.", "10s")
    max: v.Duration = about("The longest wait.", "15m")


class Rate(Model):
    runs: v.Positive = about("How many runs may start in any period.", ...)
    per: v.Period = about("The period.", ...)
    key: v.Expr | None = about("Expr: a separate rate for each value.")
    overflow: Overflow = about("Whether a run over the rate waits or is skipped.", "queue")


class Cooldown(Model):
    period: v.Period = about("Later events within this time are skipped.", ...)
    key: v.Expr | None = about("Expr: a separate cooldown for each value.")


class Debounce(Model):
    period: v.Period = about("How long it must be quiet before the run starts.", ...)
    max_wait: v.Period | None = about("The longest an event waits for quiet. Default: ten periods.")
    key: v.Expr | None = about("Expr: a separate run for each value.")


_RENAMED = "Its name until now, so that it keeps its state."


class Trigger(Model):
    """Joins a source or a schedule to a job, and holds the limits."""

    job: v.Name = about("The job to run.", ...)
    source: v.Name | None = about("The source whose events start runs.")
    cron: v.Cron | None = about("Five-field cron, with names, L, # and @daily and its kin.")
    every: v.Period | None = about("A fixed interval, such as 90m or 14d. Whole days keep their local time.")
    start: v.Time | None = about("The first occurrence of `every`. With no offset it is in `timezone`.")
    at: v.Time | None = about("An ISO 8601 time, to run once. With no offset it is in `timezone`.")
    owner: v.Address | None = about("Who is alerted. Default: the job's owner.")
    report_to: v.Addresses = about("Addresses that are sent each successful run's result, as text.", [])
    types: v.Texts | None = about("Globs over the event's type. Default: all.")
    when: v.Expr | None = about("Expr that must hold for an event.")
    timezone: v.Zone = about("The schedule's IANA time zone.", "UTC")
    data: v.Data = about("The data of a schedule's events: any JSON, up to 64 KB. Default: {}.")
    prompt: v.AnyText | None = about("Text handed to the run.")
    late: v.Period = about("How late an occurrence may still start.", "10m")
    timeout: v.Period = about("The limit for each attempt.", "5m")
    retry: Retry = about("How failed attempts are retried.", {})
    on_crash: Literal["retry", "escalate"] = about("What follows a timeout or a dead worker.", "retry")
    concurrency: Concurrency = about("How many runs go at once.", {})
    rate: Annotated[list[Rate], v.one_or_many(Rate)] = about("One or more limits on starts.", [])
    cooldown: Cooldown | None = about("Skips events that follow a run too closely.")
    debounce: Debounce | None = about("One run after a quiet period, given every event.")
    max_depth: v.Count = about("Events deeper than this in a chain are skipped.", 5)
    max_runs_per_chain: v.Positive = about(
        "Most runs in one correlation chain. Unless it is set, only what may be a loop is stopped.", 50
    )
    budget: TriggerBudget | None = about("Caps on what runs may use.")
    expect_within: v.Period | None = about(
        "Alert if an occurrence has not succeeded, or a run that is ready has not gone on, by then. "
        "Default: enough for every attempt plus 5m on a schedule, and 1h for events."
    )
    approval: Literal["required", "auto"] = about("Whether proposals wait for a person.", "required")
    renamed_from: v.Name | None = about(_RENAMED)


class Hmac(Model):
    header: v.Header = about("The header that holds the signature.", "X-Signature")
    prefix: v.AnyText = about("Text before the signature, such as sha256=.", "")
    digest: Literal["sha1", "sha256", "sha384", "sha512"] = about("The hash function.", "sha256")
    encoding: Literal["hex", "base64"] = about("How the signature is written.", "hex")


class Pass(Model):
    handler: v.Code = about("module:function that lists the items.", ...)
    every: Annotated[v.Duration, v.at_least("1m")] = about("The time between passes, at least 1m.", ...)


class Poll(Pass):
    backlog: bool = about("Whether the first pass fires for what already exists.", False)


class CrossCheck(Pass):
    grace: v.Duration = about("How long an item may be missing before it alerts.", "10m")
    match: v.Expr = about("Expr over arrived events, compared with each item's id.", "id")
    repair: bool = about("Whether missing items that have a type are taken in.", True)


class Folder(Model):
    bucket: v.Bucket = about("The bucket's name.", ...)
    prefix: v.AnyText = about("Only keys that start with this.", "")


class S3(Folder):
    suffix: v.AnyText = about("Only keys that end with this.", "")


class Inbox(Folder):
    allow_from: v.Texts = about("The senders whose mail is accepted.", [])


class Queue(Model):
    """Takes no settings."""


class Active(Model):
    days: v.Days = about("A list of days, or a range such as mon-fri.", "mon-sun")
    hours: v.Hours = about("A range such as 09:00-17:30. It may pass midnight.", "00:00-24:00")
    timezone: v.Zone = about("The IANA time zone of the days and hours.", "UTC")


class Heartbeat(Model):
    expect_every: v.Period = about("Alert when nothing has arrived for this long.", ...)
    active: Active | None = about("When events are expected. Default: always.")


class Source(Hmac):
    """Brings events. With no keys it is internal: filled by the API or by run.emit."""

    owner: v.Address | None = about("Who is alerted. Default: the workspace's owner.")
    provider: v.Provider | None = about("The sender of a webhook, which decides how it is verified.")
    secret: v.SecretNames = about("The name of the webhook's secret, or several during rotation.", [])
    hmac: Hmac | None = about("Settings of the hmac provider. They may also be written on the source.")
    id: v.Expr | None = about("Expr for the event's id. It also sees lower-cased `headers`.")
    type: v.Expr | None = about("Expr for the event's type.")
    entity: v.Expr | None = about("Expr for the thing that the event is about.")
    origin: v.Expr | None = about("Expr for who acted.")
    self: v.Texts = about("The origins that are us. Their events are skipped.", [])
    dedupe_window: v.Duration | None = about(
        "How long a repeat is a duplicate. Default: 30d by id. With no id, never for token, hmac and "
        "msgraph, and otherwise 5m."
    )
    queue: Queue | None = about("{} makes this a queue of cases, with one trigger.")
    poll: Poll | None = about("Asks a system for its items.")
    eventbridge: dict[str, JsonValue] | None = about("An EventBridge event pattern.")
    s3: S3 | None = about("A file drop.")
    email: Inbox | None = about("An inbox that SES fills.")
    heartbeat: Heartbeat | None = about("Alerts on silence.")
    cross_check: CrossCheck | None = about("Finds what never arrived.")
    connections: v.SecretNames = about("Further secrets that the poll or cross-check may read.", [])
    renamed_from: v.Name | None = about(_RENAMED)


class Price(Model):
    input_microusd_per_mtok: v.Money = about("Dollars per million input tokens.", ..., alias="input")
    output_microusd_per_mtok: v.Money = about("Dollars per million output tokens.", ..., alias="output")


class CommandPrice(Price):
    cached_input_microusd_per_mtok: v.Money | None = about(
        "Dollars per million input tokens that are read from a cache. Default: as input.",
        alias="cached_input",
    )


class Server(Model):
    url: v.Url = about("The server's Streamable HTTP address.", ...)
    connection: v.SecretName | None = about("The secret that is sent to it as a bearer token.")
    tools: v.ToolNames = about("The names of all the tools that the agent may call there.", ...)


class Agent(Model):
    model: v.ModelName = about("A pydantic-ai name: bedrock:..., anthropic:... or openai:...", ...)
    tools: Annotated[list[v.Tool], v.one_or_many(v.Tool)] = about(
        "Each is module:function, or one of memory, escalate, emit and propose.", []
    )
    connection: v.SecretName | None = about(
        "The secret with the API key. Default: the job's only connection."
    )
    base_url: v.Url | None = about("Another address for the provider's API.")
    max_tokens: v.Positive = about("Most output tokens in one model call.", 4096)
    price: Price | None = about("The model's price, where it is not known or not the list price.")
    mcp: Annotated[list[Server], v.one_or_many(Server)] = about("MCP servers whose tools it may call.", [])
    approve: v.ToolNames = about("The tools, by name, whose every call waits for a person.", [])
    output: v.Class | None = about("module:Model, a pydantic model that the result must fit.")
    settings: dict[str, JsonValue] = about("Passed to the model, such as temperature.", {})


class Job(Model):
    """The work: one of handler, lambda, agent and command."""

    handler: v.Code | None = about("module:function, plain or async.")
    lambda_: v.FunctionArn | None = about(
        "The ARN of a function that runs under its own role.", alias="lambda"
    )
    agent: Agent | None = about("A model with tools.")
    command: v.Command | None = about("A program and its arguments, run with no shell.")
    protocol: Literal["json", "claude", "codex"] = about("How a command is spoken to.", "json")
    price: CommandPrice | None = about("The price of a claude or codex command's model, if not the list's.")
    runner: v.Name | None = about("The pool of your own machines that runs it, in place of Lambda.")
    owner: v.Address | None = about("Who is alerted. Default: the workspace's owner.")
    spec: v.Text | None = about("A text file of standing instructions, up to 64 KB.")
    role: v.RoleArn | None = about("The ARN of the IAM role behind run.aws.")
    concurrency: Concurrency | None = about("Shared by all the job's triggers.")
    rate: Annotated[list[Rate], v.one_or_many(Rate)] = about("Limits on starts, shared likewise.", [])
    budget: Budget | None = about("Hourly and daily caps, shared likewise.")
    connections: v.SecretNames = about("The names of the secrets that it may read.", [])
    endpoints: v.Names = about("The names of the endpoints that it may propose to.", [])
    waits_on: v.Names = about("The sources whose events it may wait for, with run.wait.", [])
    env: v.JobEnv = about("Variables beside the workspace's. A command's may be {secret: CONNECTION}.", {})
    examples: v.Text | None = about("A folder of {event, expect} files for `runbell test`.")
    renamed_from: v.Name | None = about(_RENAMED)


class Monitor(Model):
    """Watches a job that runs elsewhere and pings Runbell."""

    cron: v.Cron | None = about("When the job runs.")
    timezone: v.Zone = about("The cron's IANA time zone.", "UTC")
    every: v.Period | None = about("The longest time between pings.")
    grace: v.Duration = about("How late a ping may be.", "5m")
    secret: v.SecretName = about("The name of the secret whose value ends the ping URL.", ...)
    owner: v.Address | None = about("Who is alerted. Default: the workspace's owner.")


class Workspace(Model):
    """One YAML document of runbell.yaml."""

    workspace: v.Name = about("The workspace's name.", "default")
    owner: v.Address | None = about("Who is alerted: an email address, or slack:SECRET.")
    people: v.Addresses = about("Addresses besides the owners that jobs and the API may name.", [])
    env: v.Env = about("Variables that all its jobs, polls and cross-checks find in os.environ.", {})
    budget: Budget | None = about("Caps on all the workspace's runs together.")
    min_interval: Annotated[v.Duration, v.at_least("1m")] = about(
        "The least gap between a schedule's occurrences, at least 1m.", "5m"
    )
    retention: Annotated[v.Duration, v.at_least("1h")] = about(
        "How long events and ended runs are kept, at least 1h.", "30d"
    )
    include: Annotated[list[v.Glob], v.one_or_many(v.Glob)] = about(
        "Globs of files to deploy even though git ignores them, or they are hidden.", []
    )
    sources: dict[v.Name, Source] = about("Where events come from.", {})
    jobs: dict[v.Name, Job] = about("The work.", {})
    triggers: dict[v.Name, Trigger] = about("What starts each job, and within which limits.", {})
    monitors: dict[v.Name, Monitor] = about("Jobs that run elsewhere.", {})
