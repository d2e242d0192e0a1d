# In addition to role.yaml, so that a run can name the PersistentVolumes that outlive its sandboxes. Volumes
# have no namespace, so these rights are cluster-wide. A user who may see that the default StorageClass deletes
# its volumes needs none of this.
#
#   kubectl apply -f deploy/volumes.yaml
#   kubectl create clusterrolebinding sandbox-e2e-volumes --clusterrole=sandbox-e2e-volumes --user=WHO
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandbox-e2e-volumes
rules:
  - { apiGroups: [""], resources: [persistentvolumes], verbs: [list] }
  - { apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list] }
