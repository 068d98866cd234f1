owner: owner@example.com

sources:
  orders: {provider: token, secret: orders, dedupe_window: 5m}
  follow-ups: {}
  listing: {poll: {handler: "deploy_jobs:listing", every: 5m, backlog: true}}
  shipping: {eventbridge: {source: [shop.shipping]}}
  drops: {s3: {bucket: outside, prefix: drops/, suffix: .csv}}
  inbox: {email: {bucket: outside, prefix: mail/, allow_from: [ada@example.com]}}

jobs:
  measure: {handler: "deploy_jobs:measure", connections: [orders]}
  follow: {handler: "deploy_jobs:follow"}
  fail: {handler: "deploy_jobs:fail"}
  ask: {handler: "deploy_jobs:ask"}
  charge: {handler: "deploy_jobs:charge"}
  flaky: {handler: "deploy_jobs:flaky"}
  whoami: {handler: "deploy_jobs:whoami", role: "arn:aws:iam::000000000000:role/granted"}
  trespass: {handler: "deploy_jobs:whoami", role: "arn:aws:iam::000000000000:role/other"}
  remote: {lambda: "arn:aws:lambda:us-east-1:000000000000:function:remote"}
  pay: {handler: "deploy_jobs:pay", endpoints: [bank]}

triggers:
  measure: {source: orders, types: [measure], job: measure}
  follow: {source: follow-ups, job: follow}
  fail: {source: orders, types: [fail], job: fail}
  ask: {source: orders, types: [ask], job: ask}
  listing: {source: listing, job: follow}
  flaky: {source: orders, types: [flaky], job: flaky, retry: {initial: 1s}}
  whoami: {source: orders, types: [whoami], job: whoami}
  trespass: {source: orders, types: [trespass], job: trespass, retry: {attempts: 1}}
  remote: {source: orders, types: [remote], job: remote}
  charge: {source: orders, types: [charge], job: charge, retry: {attempts: 1}}
  pay: {source: orders, types: [pay], job: pay}
  shipping: {source: shipping, job: follow}
  drops: {source: drops, job: follow}
  inbox: {source: inbox, job: follow}
  nightly: {cron: "0 3 * * *", timezone: Europe/London, job: follow}

monitors:
  backup: {every: 1d, grace: 1h, secret: orders}
