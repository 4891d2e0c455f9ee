# /etc/app/fence.yaml, for app.service.
version: 1
allow:
  - api.example.com:443
listen: [8080]
files:
  read_only: [/var/log/fence-app] # so that the service cannot write to a newly rotated events file
