node: simulated-node
podSecurityContext: { fsGroup: 1000, kept: true }
securityContext: { runAsUser: 1000, kept: true }
