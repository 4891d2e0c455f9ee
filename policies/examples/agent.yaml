# Claude Code, working unattended in a private copy of one repository.
version: 1
presets: [claude-code]
allow:
  - mirror.example.com:443 # your package mirror; `fence init` finds it
  - localhost:5432 # the development database
deny:
  - { host: telemetry.example.com, quiet: true }
repos:
  - url: https://git.example.com/team/app # or `origin`, for the checkout's remote
    push: ["agent/*"]
    pull_requests: true
files:
  mode: copy # review its work with `fence diff`
