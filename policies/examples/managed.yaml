# A list that users and projects can shorten, but not extend. Install it with:
#   sudo install -D -m 644 managed.yaml /etc/fence/policy.yaml
version: 1
locked: true
allow:
  - git.corp.example:443
  - mirror.corp.example:443
files:
  mode: workspace # a run may still choose `copy` or `read-only`
