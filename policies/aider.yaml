# aider, with the hosts of `anthropic` and `openai`
#
# As a preset, it also gives the job the agent's sessions and sign-in. A copy of
# this file does not. For another provider, also allow its host.
presets: [anthropic, openai]
allow:
  - openrouter.ai:443 # multi-tenant: the provider that aider offers at its first start
  - raw.githubusercontent.com:443 # multi-tenant: the list of models; also any public file on GitHub
deny:
  - { host: us.i.posthog.com, quiet: true } # denied: telemetry
files:
  mode: workspace
