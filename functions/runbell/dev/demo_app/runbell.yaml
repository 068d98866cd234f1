# What `runbell demo` runs. Its waits are seconds, where a real app's would be minutes or hours.
owner: on-call@example.com

sources:
  github: {provider: github, secret: github}
  orders: {}
  months: {}
  nightly-export: {heartbeat: {expect_every: 5s}}

jobs:
  review: {handler: "demo_jobs:review"}
  note: {handler: "demo_jobs:note"}
  ship: {handler: "demo_jobs:ship"}
  close: {handler: "demo_jobs:close"}

triggers:
  review-prs: {source: github, types: [pull_request.opened], job: review}
  ship-orders: {source: orders, job: ship, retry: {attempts: 3, initial: 500ms}}
  close-books: {source: months, job: close, retry: {initial: 500ms}}
