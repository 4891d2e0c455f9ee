# Codex, with the hosts of `openai`
#
# As a preset, it also gives the job the agent's sessions and sign-in. A copy of
# this file does not.
presets: [openai]
allow:
  - raw.githubusercontent.com:443 # multi-tenant: announcements; also any public file on GitHub
deny:
  - { host: ab.chatgpt.com, quiet: true } # denied: telemetry and experiments
  - { host: o33249.ingest.us.sentry.io, quiet: true } # denied: error reports
files:
  mode: workspace
nested: true # for its own sandbox
