# A coding agent that works unattended in one repository.
version: 1
presets: [anthropic, github]
allow:
  - mirror.example.com:443 # your package mirror; `fence init` finds it
  - localhost:5432 # the development database
deny:
  - "*:22" # git goes over HTTPS, with a token for this one repository
  - ssh.github.com
  - { host: telemetry.example.com, quiet: true }
files:
  mode: workspace
  write: [~/.cache]
  hide: [~/.ssh, ~/.aws]
