env: {ERP_URL: "https://erp.example.com", PAGE_SIZE: 100}

sources:
  orders: {provider: token, secret: orders, entity: data.order}
  lines: {queue: {}}

jobs:
  settings: {handler: "process_jobs:settings"}
  export: {handler: "process_jobs:settings", env: {PAGE_SIZE: 1.10}}
  origins: {handler: "process_jobs:origins"}
  leave: {handler: "process_jobs:leave"}
  ship: {handler: "process_jobs:ship", waits_on: [orders]}
  pack: {handler: "process_jobs:pack"}
  tally: {command: [sh, tally.sh]} # The emulator drops every file's mode as it unzips.
  clerk:
    agent: {model: "bedrock:amazon.nova-pro-v1:0", base_url: "http://127.0.0.1:1"}
  finder:
    agent:
      model: "bedrock:amazon.nova-pro-v1:0"
      base_url: "http://127.0.0.1:1"
      mcp: [{url: "http://127.0.0.1:2/mcp", tools: [crm.find]}]
      approve: [crm.find]

triggers:
  settings: {source: orders, types: [settings], job: settings}
  export: {source: orders, types: [export], job: export}
  origins: {source: orders, types: [origins], job: origins}
  crash: {source: orders, types: [crash], job: leave, retry: {attempts: 2, initial: 1s}}
  hang: {source: orders, types: [hang], job: leave, timeout: 5s, retry: {attempts: 1}}
  ship: {source: orders, types: [ship], job: ship}
  pack: {source: lines, job: pack}
  tally: {source: orders, types: [tally], job: tally}
  retired: {source: orders, types: [retired], job: settings}
