sources:
  hook: {}
  out: {}
jobs:
  job: {handler: "pooled_jobs:job", runner: box}
triggers:
  held: {source: hook, types: [go], job: job, timeout: 2h, concurrency: {limit: 1}, budget: {daily: {tokens: 100}}}
  other: {source: hook, types: [other], job: job}
