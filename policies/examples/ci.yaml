# A build step on GitHub Actions. Run it with --fail-on-deny.
version: 1
presets: [github, github-actions]
allow:
  - mirror.example.com:443 # your package mirror; `fence init` finds it
deny:
  - uploads.github.com # a build publishes no release
env:
  pass: [NPM_TOKEN] # hidden otherwise, since the list does not open its registry
