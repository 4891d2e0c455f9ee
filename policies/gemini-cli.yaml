# Gemini CLI, with an API key or a Google account
#
# As a preset, it also gives the job the agent's sessions and sign-in. A copy of
# this file does not. For Vertex AI, also allow your region's host.
allow:
  - generativelanguage.googleapis.com:443 # multi-tenant: the API, with a key
  - cloudcode-pa.googleapis.com:443 # multi-tenant: the API, with a Google account
  - oauth2.googleapis.com:443 # multi-tenant: signing in, and renewing tokens
  - www.googleapis.com:443 # multi-tenant: the account's name; also Drive and other Google APIs
deny:
  - { host: play.googleapis.com, quiet: true } # denied: telemetry
files:
  mode: workspace
