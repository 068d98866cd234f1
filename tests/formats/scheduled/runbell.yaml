sources:
  hook: {}
jobs:
  job: {handler: "scheduled_jobs:job"}
triggers:
  often: {every: 90m, start: "2026-12-31T18:10:00Z", data: {region: eu}, job: job}
