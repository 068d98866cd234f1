sources:
  hook: {provider: token, secret: hook}
  paid: {}
  cases: {queue: {}}
jobs:
  flow: {handler: "durable_jobs:flow", waits_on: [paid]}
  case: {handler: "durable_jobs:case"}
triggers:
  flow: {source: hook, job: flow}
  case: {source: cases, job: case}
