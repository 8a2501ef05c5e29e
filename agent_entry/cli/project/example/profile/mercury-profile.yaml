# The example club's profile. `agent-entry test` runs in this folder, with no host.
name: running-club
agents_md: AGENTS.md
profile_prompt: >-
  You help the Example Harriers, a running club. Give no medical advice: send anyone in pain to a
  doctor or a physiotherapist.
member_permissions: [prompt, prefs.get, media.receive, media.send, tasks.list]
extensions:
- {name: pace, source: ./extensions/pace}
defaults:
  bot_username: pacer
  # A scripted model, which needs no key. Name a real one here, or give --model.
  model_provider: scripted
  model: scripted-model
