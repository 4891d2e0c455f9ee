# Codex, with the hosts of `openai`
#
# As a preset, it also gives the job the agent's sessions and sign-in, and lets
# the agent's own sandbox start. A copy of this file does neither.
presets: [openai]
allow:
  - raw.githubusercontent.com:443 # multi-tenant: announcements; also any public file on GitHub
deny:
  - { host: ab.chatgpt.com, quiet: true } # denied: telemetry and experiments
  - { host: o33249.ingest.us.sentry.io, quiet: true } # denied: error reports
files:
  mode: workspace
