# A little of everything that the console shows. Each test has triggers of its own.
workspace: shop
owner: ops@example.com
budget:
  daily: {cost_usd: 5}

sources:
  orders: {}
  notes: {}
  follow-ups: {}
  payments: {}
  refunds: {}
  questions: {queue: {}}
  errands: {}
  visitors: {}
  parcels: {}
  returns: {queue: {}}
  flooded: {provider: token, secret: partner}
  ledger: {poll: {handler: "jobs:unreachable", every: 1d}}
  rows: {queue: {}}
  partner: {provider: token, secret: partner}

jobs:
  ship: {handler: "jobs:ship"}
  echo: {handler: "jobs:echo"}
  chore: {handler: "jobs:chore"}
  pay: {handler: "jobs:pay", endpoints: [bank]}
  build: {handler: "jobs:echo", runner: box}
  refund: {handler: "jobs:refund"}
  login: {handler: "jobs:login", connections: [partner]}
  errand: {handler: "jobs:errand", waits_on: [payments]}
  greet: {command: [echo, "<b>hello</b>"]}
  desk:
    connections: [model]
    agent: {model: "openai:small", base_url: "${PEER}/v1", tools: [memory], price: {input: 1, output: 5}}

triggers:
  ship-orders: {source: orders, job: ship, retry: {attempts: 1}}
  echo-notes:
    source: notes
    job: echo
    retry: {attempts: 1}
    budget:
      daily: {cost_usd: 2}
  follow-up: {source: follow-ups, job: echo}
  pay-suppliers: {source: payments, job: pay}
  refund-orders: {source: refunds, job: refund}
  answer: {source: questions, job: desk}
  errands: {source: errands, job: errand}
  each-row: {source: rows, job: echo, concurrency: {limit: 1}}
  greet: {source: visitors, job: greet}
  leap-day: {cron: "0 0 29 2 *", job: echo, prompt: Sum up the years.}

monitors:
  backup: {every: 1d, grace: 1h, secret: backup}
---
workspace: depot
