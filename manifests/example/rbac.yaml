# cachesvc rbac --config manifests/example/cachesvc.yaml --service-account cachesvc-example/controller
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cachesvc:cachesvc-example:controller
  namespace: cachesvc-example
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - example.com
  resources:
  - greetings
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cachesvc:cachesvc-example:controller
  namespace: cachesvc-example
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cachesvc:cachesvc-example:controller
subjects:
- kind: ServiceAccount
  name: controller
  namespace: cachesvc-example
