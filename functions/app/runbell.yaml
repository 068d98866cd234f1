# An accounts-payable worker, a pull-request job, a small agent and a command. It deploys as it is, with no key.
# Until a webhook's secret is set (`runbell secret set invoices`), that webhook takes nothing in.

# A deploy subscribes every address in this file to email. Put your own addresses here.
owner: ops@example.com
people: [purchasing@example.com]

budget:
  daily: {cost_usd: 5}

sources:
  invoices:
    provider: standard
    secret: invoices
    heartbeat:
      expect_every: 16h # of office hours
      active: {days: mon-fri, hours: 09:00-17:00, timezone: Europe/London}
  github: {provider: github, secret: github}
  supplier-questions: {queue: {}}
  releases: {}

jobs:
  payables:
    handler: "payables:work"
    owner: payables@example.com
    spec: specs/payables.md
    concurrency: {limit: 1} # so that no invoice falls between two notes
    endpoints: [bank]
    examples: examples/payables
  review:
    handler: "pull_requests:review"
    examples: examples/review
  supplier-desk:
    owner: payables@example.com
    spec: specs/supplier-desk.md
    agent:
      # Called only when a question is sent. List it in the stack's BedrockModels parameter first.
      model: bedrock:global.anthropic.claude-haiku-4-5-20251001-v1:0
      tools: ["books:purchase_order", memory, escalate]
      max_tokens: 1024
  release-notes:
    # Runs only when a release is sent. Start `runbell runner build-box` on a machine with git first.
    command: [./release_notes.py]
    runner: build-box
    env: {REPOSITORY: /srv/git/shop.git} # or any URL that the machine can clone

triggers:
  invoice:
    source: invoices
    types: [invoice.received]
    job: payables
    # The same invoice often comes twice, under two message ids. A corrected one has another total.
    cooldown: {period: 90d, key: "[data.supplier, data.number, data.total]"}
  payment-run:
    cron: "0 10 * * tue"
    timezone: Europe/London
    job: payables
  thursday-note:
    cron: "0 7 * * thu"
    timezone: Europe/London
    job: payables
    report_to: payables@example.com # or slack:SECRET
  review-prs:
    source: github
    types: [pull_request.opened, pull_request.ready_for_review, pull_request.synchronize]
    when: "!(data.pull_request.draft)"
    job: review
    debounce: {period: 10s, key: data.pull_request.id} # one review for a burst of pushes
  answer-suppliers:
    source: supplier-questions
    job: supplier-desk
    timeout: 2m
    budget:
      run: {tokens: 50000, cost_usd: 0.10, actions: 10}
  describe-release:
    source: releases # with data such as {"tag": "v1.1"}
    job: release-notes
    timeout: 1h
