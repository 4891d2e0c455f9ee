# GitHub Actions: caches, artifacts, logs and OIDC tokens, from inside a step
#
# A multi-tenant host serves other people's accounts too, so a job can fetch
# from a stranger there, or send data to one. The storage accounts are named one
# by one, because anyone can get a name under blob.core.windows.net.
allow:
  - "*.actions.githubusercontent.com:443" # multi-tenant: the cache, results and token services
  - productionresultssa0.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa1.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa2.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa3.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa4.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa5.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa6.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa7.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa8.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa9.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa10.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa11.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa12.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa13.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa14.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa15.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa16.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa17.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa18.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
  - productionresultssa19.blob.core.windows.net:443 # multi-tenant: storage of caches and artifacts
