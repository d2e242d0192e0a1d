node: simulated-node
replicaCount: 1
workload: { kind: statefulset }
podAnnotations: {}
podSecurityContext: { fsGroup: 1000, kept: true }
securityContext: { runAsUser: 1000, kept: true }
pkiInitJob: { serverDnsNames: [] }
networkPolicy: { enabled: true }
sandboxServiceAccount: { name: openshell-sandbox }
server:
  auth: { allowUnauthenticatedUsers: false }
  disableTls: false
  drivers: { kubernetes: { workspaceMode: shared } }
  externalDbSecret: ""
  hostGatewayIP: ""
  sandboxJwt: { gatewayId: openshell }
  sandboxNamespace: ""
  telemetryEnabled: true
supervisor:
  topology: combined
  podSecurityContext: { runAsUser: 65534, runAsGroup: 65534, fsGroup: 65534, kept: true }
image: { name: stand-in/gateway, tag: "1" }
