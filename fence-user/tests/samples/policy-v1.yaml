# Every key of a project's or a user's file, and every form of rule.
$schema: ../../../schema/policy.schema.json
version: 1
presets: [gitlab]
allow:
  - example.com
  - api.example.com:443
  - dev.example.com:8000-8100
  - time.example.com:123/udp
  - "*.example.org"
  - https://docs.example.com
  - localhost:5432
  - { host: "*.corp.test", ports: [443, 5000-5010/udp], private: true }
  - { host: cdn.example.net, ports: 443, check_name: false }
deny:
  - gist.example.org
  - "*:25"
  - { host: telemetry.example.org, quiet: true }
allow_addresses: ["10.1.2.3:5432", "[2001:db8::/32]:443", 192.0.2.0/24]
deny_addresses: [192.0.2.128/25]
allow_sockets: [/run/app/app.sock, "@app"]
files:
  mode: workspace
  write: [~/.cache/app, ../shared]
  read_only: vendor
  hide: [~/.ssh, "${HOME}/.aws/**"]
nested: true
upstream_proxy: http://proxy.test:3128
