# opencode, with its own service and the hosts of `anthropic` and `openai`
#
# As a preset, it also gives the job the agent's sessions and sign-in. A copy of
# this file does not. For another provider, also allow its host.
presets: [anthropic, openai]
allow:
  - opencode.ai:443 # multi-tenant: opencode's own models
  - models.opencode.ai:443 # the list of models
  - models.dev:443 # the same, for older versions
files:
  mode: workspace
