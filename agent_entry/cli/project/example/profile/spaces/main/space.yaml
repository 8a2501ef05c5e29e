version: 1
preferences:
  language: Answer in English.
  units: Give distances in km and pace in min/km.
config:
  context.window_size: 10
  system_prompt: This is the Tuesday group. Many here are beginners.
members:
  example:ada: {name: Ada Example, role: admin}
  example:ben: {name: Ben Sample}
  example:cleo: {name: Cleo Placeholder}
tasks:
  weekly-plan: Post the route and start time for this Tuesday.
