# In addition to role.yaml, for a gateway that gives each workspace a namespace of its own. Those
# namespaces are not known beforehand, so these rights are cluster-wide.
#
#   kubectl apply -f deploy/managed-workspaces.yaml
#   kubectl create clusterrolebinding sandbox-e2e --clusterrole=sandbox-e2e-managed-workspaces --user=WHO
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandbox-e2e-managed-workspaces
rules:
  - { apiGroups: [agents.x-k8s.io], resources: [sandboxes], verbs: [list, watch, delete] }
  # Secrets are left out, because this would open every one in the cluster. They are reported as not audited.
  - { apiGroups: [""], resources: [pods, persistentvolumeclaims, services], verbs: [list, watch] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch] }
  - { apiGroups: [apps], resources: [deployments, replicasets], verbs: [list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [list] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
