# GitHub Copilot CLI
#
# As a preset, it also gives the job the agent's sessions and sign-in. A copy of
# this file does not.
allow:
  - github.com:443 # multi-tenant: signing in; also git over HTTPS, and the site
  - api.github.com:443 # multi-tenant: the account, and the GitHub API
  - "*.githubcopilot.com:443" # multi-tenant: the API and the MCP server, for every plan
deny:
  - { host: collector.github.com, quiet: true } # denied: telemetry
  - { host: copilot-telemetry.githubusercontent.com, quiet: true } # denied: telemetry
  - { host: "telemetry.*.githubcopilot.com", quiet: true } # denied: telemetry
  - { host: default.exp-tas.com, quiet: true } # denied: experiments
files:
  mode: workspace
