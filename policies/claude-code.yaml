# Claude Code, with the hosts of `anthropic`
#
# As a preset, it also gives the job the agent's sessions and sign-in, and lets
# the agent's own sandbox start. A copy of this file does neither.
presets: [anthropic]
allow:
  - raw.githubusercontent.com:443 # multi-tenant: release notes; also any public file on GitHub
deny:
  - { host: http-intake.logs.us5.datadoghq.com, quiet: true } # denied: telemetry
  - { host: browser-intake-us5-datadoghq.com, quiet: true } # denied: error reports
  - { host: statsig.anthropic.com, quiet: true } # denied: telemetry of older versions
files:
  mode: workspace
