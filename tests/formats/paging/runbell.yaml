sources:
  start: {}
  rows: {}
  hook: {provider: token, secret: hook, type: 'headers."x-type"', dedupe_window: 1d}
jobs:
  pager: {handler: "paging_jobs:job", endpoints: [bank]}
triggers:
  paged: {source: start, job: pager}
