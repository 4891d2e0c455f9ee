# Cursor's command-line agent
#
# As a preset, it also gives the job the agent's sessions and sign-in, and lets
# the agent's own sandbox start. A copy of this file does neither.
allow:
  - api2.cursor.sh:443 # multi-tenant: the API, and signing in
  - api5.cursor.sh:443 # multi-tenant: the agent's API
  - "*.api5.cursor.sh:443" # multi-tenant: the same, by region
  - repo42.cursor.sh:443 # multi-tenant: indexing
  - authenticate.cursor.sh:443 # multi-tenant: signing in
  - authenticator.cursor.sh:443 # multi-tenant: signing in
  - authentication.cursor.sh:443 # multi-tenant: renewing tokens
  - prod.authentication.cursor.sh:443 # multi-tenant: renewing tokens
deny:
  - { host: downloads.cursor.com, quiet: true } # denied: updates, which the job could not install
files:
  mode: workspace
