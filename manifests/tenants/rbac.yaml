# cachesvc rbac --config manifests/tenants/cachesvc.yaml --service-account cachesvc-tenants/controller
# The first ClusterRole grants nothing until a tenant binds it, as tenant.yaml does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cachesvc:cachesvc-tenants:controller:tenant
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cachesvc:cachesvc-tenants:controller
rules:
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cachesvc:cachesvc-tenants:controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cachesvc:cachesvc-tenants:controller
subjects:
- kind: ServiceAccount
  name: controller
  namespace: cachesvc-tenants
