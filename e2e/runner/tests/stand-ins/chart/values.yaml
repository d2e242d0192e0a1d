node: simulated-node
podSecurityContext: { fsGroup: 1000, kept: true }
securityContext: { runAsUser: 1000, kept: true }
supervisor:
  podSecurityContext: { runAsUser: 65534, runAsGroup: 65534, fsGroup: 65534, kept: true }
image: { name: stand-in/gateway, tag: "1" }
