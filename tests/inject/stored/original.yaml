# Source: shop/templates/account.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: shop, namespace: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: shop}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      serviceAccountName: shop
      securityContext: {runAsUser: 1000}
      initContainers:
        - {name: mesh, image: mesh:1, restartPolicy: Always, resources: {limits: {cpu: 100m, memory: 64Mi}}}
        - {name: migrate, image: app:1, resources: {limits: {cpu: 100m, memory: 64Mi}}}
      containers:
        - name: manager
          image: app:1
          env:
            - {name: HTTPS_PROXY, value: "http://proxy:3128"}
            - {name: NO_PROXY, value: .svc}
          resources: {limits: {cpu: 2, memory: 1Gi}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger, namespace: shop}
spec:
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      serviceAccountName: shop
      automountServiceAccountToken: false
      containers:
        - name: manager
          image: app:1
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: api.internal}
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
      volumes:
        - name: token
          projected:
            defaultMode: 0444
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
