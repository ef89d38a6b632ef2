# One tenant: a label and a RoleBinding. Apply it with `kubectl apply -f` at any time; the operator needs no restart.
# To let it go, remove the label, and then the RoleBinding.
apiVersion: v1
kind: Namespace
metadata:
  name: tenant-blue
  labels:
    example.com/tenant-of: controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cachesvc:cachesvc-tenants:controller:tenant
  namespace: tenant-blue
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cachesvc:cachesvc-tenants:controller:tenant
subjects:
  - kind: ServiceAccount
    name: controller
    namespace: cachesvc-tenants
