# An example project. The club and everyone in it are made up.
server:
  bot_username: pacer

model:
  chain:
    - provider: anthropic
      model: claude-opus-4-8

agent:
  image: mercury-agent:python
  container_timeout_ms: 300000
  trace_runs: true

permissions:
  admins: example:ada

scheduling:
  default_timezone: Europe/London
