# Anthropic: the Claude API, and signing in to Claude Code
#
# A multi-tenant host serves other people's accounts too: with a stranger's key,
# a job can send data to that stranger.
allow:
  - api.anthropic.com:443 # multi-tenant: the API
  - claude.ai:443 # multi-tenant: signing in with a subscription
  - platform.claude.com:443 # multi-tenant: signing in with a Console account, and renewing tokens
  - console.anthropic.com:443 # multi-tenant: the same, for older clients
  - claude.com:443 # multi-tenant: where signing in starts
  - mcp-proxy.anthropic.com:443 # multi-tenant: the MCP connectors of a Claude account
  - downloads.claude.ai:443 # releases and plugins
