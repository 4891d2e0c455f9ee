# Hugging Face: models and data sets on the Hub
#
# A multi-tenant host serves other people's accounts too, so a job can fetch
# from a stranger there, or send data to one.
allow:
  - huggingface.co:443 # multi-tenant: the API, git and small files
  - hf.co:443 # multi-tenant: the short name
  - cdn-lfs.hf.co:443 # multi-tenant: large files
  - cdn-lfs-us-1.hf.co:443 # multi-tenant: large files stored in the US
  - cdn-lfs-eu-1.hf.co:443 # multi-tenant: large files stored in the EU
  - "*.xethub.hf.co:443" # multi-tenant: large files in Xet storage
  - "*.xethub-eu.hf.co:443" # multi-tenant: the same, stored in the EU
  - "*.cdn.hf.co:443" # multi-tenant: the regional caches that downloads redirect to
