# All that the harness needs in the namespace of the gateway's sandboxes. Sandboxes are created
# through the gateway, so it needs no right to create one.
#
#   kubectl -n openshell apply -f deploy/role.yaml
#   kubectl -n openshell create rolebinding sandbox-e2e --role=sandbox-e2e --user=WHO
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandbox-e2e
rules:
  # Required: confirming a removal, and deleting by UID what the gateway has lost.
  - { apiGroups: [agents.x-k8s.io], resources: [sandboxes], verbs: [list, watch, delete] }
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  # Without one of these, that kind is reported as not audited. The harness asks only for a Secret's
  # metadata, but RBAC cannot say so: leave `secrets` out if their data is not this user's to see.
  - { apiGroups: [""], resources: [persistentvolumeclaims, services, secrets], verbs: [list, watch] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch] }
  - { apiGroups: [apps], resources: [deployments, replicasets], verbs: [list, watch] }
  # Without these, a failed test's evidence has no events or logs.
  - { apiGroups: [""], resources: [events], verbs: [list] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  # Without this, creates do not wait for room under a quota. `--max-sandboxes` still limits them.
  - { apiGroups: [""], resources: [resourcequotas], verbs: [list] }
  # Without this, a sandbox that was not created through the harness gets no label, and only its own machine can sweep it.
  - { apiGroups: [agents.x-k8s.io], resources: [sandboxes], verbs: [patch] }
  # Without this, a run has no Lease, and no sweep removes what it leaves.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, create, patch, delete] }
