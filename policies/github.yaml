# GitHub: git, the API, archives and release downloads
#
# A multi-tenant host serves other people's accounts too, so a job can fetch
# from a stranger there, or send data to one.
allow:
  - github.com:443 # multi-tenant: git over HTTPS, and the site
  - github.com:22 # multi-tenant: git over ssh
  - ssh.github.com:443 # multi-tenant: git over ssh where port 22 is closed
  - api.github.com:443 # multi-tenant: the API, which gh uses
  - uploads.github.com:443 # multi-tenant: uploading release assets
  - codeload.github.com:443 # multi-tenant: source archives
  - raw.githubusercontent.com:443 # multi-tenant: single files
  - objects.githubusercontent.com:443 # multi-tenant: where downloads redirect
  - release-assets.githubusercontent.com:443 # multi-tenant: where release downloads redirect
  - lfs.github.com:443 # multi-tenant: the Git LFS API
  - github-cloud.githubusercontent.com:443 # multi-tenant: Git LFS downloads
  - github-cloud.s3.amazonaws.com:443 # multi-tenant: Git LFS storage
