# OpenAI: the API, and signing in to Codex
#
# A multi-tenant host serves other people's accounts too: with a stranger's key,
# a job can send data to that stranger.
allow:
  - api.openai.com:443 # multi-tenant: the API
  - auth.openai.com:443 # multi-tenant: signing in, and renewing tokens
  - chatgpt.com:443 # multi-tenant: the API for ChatGPT accounts
  - ab.chatgpt.com:443 # multi-tenant: feature flags and telemetry
