# GitLab.com: git, the API and job artifacts
#
# A multi-tenant host serves other people's accounts too, so a job can fetch
# from a stranger there, or send data to one.
allow:
  - gitlab.com:443 # multi-tenant: git over HTTPS, the API and the site
  - gitlab.com:22 # multi-tenant: git over ssh
  - altssh.gitlab.com:443 # multi-tenant: git over ssh where port 22 is closed
  - cdn.artifacts.gitlab-static.net:443 # multi-tenant: where artifact downloads redirect
