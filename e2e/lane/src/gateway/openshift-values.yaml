# OpenShift gives each namespace its own range of user and group ids, and its restricted SCC
# rejects a Pod that asks for others. A null removes the chart's fixed ones.
podSecurityContext:
  fsGroup: null
securityContext:
  runAsUser: null

# From 0.1 the chart can run a shared supervisor.
supervisor:
  podSecurityContext:
    fsGroup: null
    runAsGroup: null
    runAsUser: null

# The latest charts have the gateway's settings here.
gateway:
  podSecurityContext:
    fsGroup: null
  securityContext:
    runAsUser: null
