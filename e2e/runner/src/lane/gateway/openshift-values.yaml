# OpenShift gives each namespace its own range of user and group ids, and its restricted SCC
# rejects a Pod that asks for others. A null removes the chart's fixed ones.
podSecurityContext:
  fsGroup: null
securityContext:
  runAsUser: null
