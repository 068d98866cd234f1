owner: ops@example.com
sources:
  hook: {}
jobs:
  desk:
    agent:
      model: openai:gpt-4o
      connection: hook
      base_url: http://127.0.0.1:1
      tools: ["desk:look", "desk:refund"]
      approve: [refund]
triggers:
  ticket: {source: hook, job: desk, retry: {initial: 10m}}
