# Source: shop/templates/account.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: shop, namespace: shop}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: operator-deployment-cachesvc
  namespace: shop
  labels:
    cachesvc: config
data:
  cachesvc.yaml: |
    allowWrites: true
    resources: [v1/configmaps]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
  namespace: shop
spec:
  selector:
    matchLabels:
      app: operator
  template:
    metadata:
      labels:
        app: operator
        cachesvc: sidecar
    spec:
      serviceAccountName: shop
      securityContext:
        runAsUser: 1000
      initContainers:
      - name: cachesvc
        image: team/cachesvc:0
        restartPolicy: Always
        args:
        - serve
        - --config=/etc/cachesvc/cachesvc.yaml
        - --listen=127.0.0.1:17080
        - --metrics-listen=:17090
        - --tls-listen=127.0.0.1:17443
        - --client-dir=/var/run/cachesvc/client
        - --tls-dir=/var/run/cachesvc/tls
        - --log-format=json
        env:
        - name: CACHESVC_MAX_MEMORY
          value: auto
        - name: CACHESVC_URL
          value: http://127.0.0.1:17080
        ports:
        - name: cachesvc
          containerPort: 17090
        lifecycle:
          postStart:
            exec:
              command:
              - sh
              - "-c"
              - "cachesvc wait --url=:17090 --timeout=30s || true"
        startupProbe:
          httpGet:
            path: /livez
            port: cachesvc
          timeoutSeconds: 5
          periodSeconds: 1
          failureThreshold: 60
        readinessProbe:
          httpGet:
            path: /readyz
            port: cachesvc
          timeoutSeconds: 5
          periodSeconds: 5
        livenessProbe:
          httpGet:
            path: /livez
            port: cachesvc
          timeoutSeconds: 5
          periodSeconds: 10
          failureThreshold: 6
        resources:
          requests:
            cpu: "50m"
            memory: "112Mi"
          limits:
            memory: "256Mi"
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: cachesvc-config
          mountPath: /etc/cachesvc
          readOnly: true
        - name: cachesvc-client
          mountPath: /var/run/cachesvc/client
        - name: cachesvc-tls
          mountPath: /var/run/cachesvc/tls
        - name: cachesvc-tmp
          mountPath: /tmp
      - name: mesh
        image: mesh:1
        restartPolicy: Always
        resources:
          limits:
            cpu: 100m
            memory: 64Mi
        env:
        - name: KUBERNETES_SERVICE_HOST
          value: "127.0.0.1"
        - name: KUBERNETES_SERVICE_PORT
          value: "17443"
        volumeMounts:
        - name: cachesvc-client
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
      - name: migrate
        image: app:1
        resources:
          limits:
            cpu: 100m
            memory: 64Mi
        env:
        - name: KUBERNETES_SERVICE_HOST
          value: "127.0.0.1"
        - name: KUBERNETES_SERVICE_PORT
          value: "17443"
        volumeMounts:
        - name: cachesvc-client
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
      containers:
      - name: manager
        image: app:1
        env:
        - name: KUBERNETES_SERVICE_HOST
          value: "127.0.0.1"
        - name: KUBERNETES_SERVICE_PORT
          value: "17443"
        - name: HTTPS_PROXY
          value: "http://proxy:3128"
        - name: NO_PROXY
          value: .svc
        resources:
          limits:
            cpu: 2
            memory: 1Gi
        volumeMounts:
        - name: cachesvc-client
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
      volumes:
      - name: cachesvc-config
        configMap:
          name: operator-deployment-cachesvc
      - name: cachesvc-client
        emptyDir:
          medium: Memory
          sizeLimit: "8Mi"
      - name: cachesvc-tls
        emptyDir:
          medium: Memory
          sizeLimit: "8Mi"
      - name: cachesvc-tmp
        emptyDir:
          medium: Memory
          sizeLimit: "8Mi"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ledger-statefulset-cachesvc
  namespace: shop
  labels:
    cachesvc: config
data:
  cachesvc.yaml: |
    allowWrites: true
    resources: [v1/configmaps]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ledger
  namespace: shop
spec:
  selector:
    matchLabels:
      app: ledger
  template:
    metadata:
      labels:
        app: ledger
        cachesvc: sidecar
    spec:
      serviceAccountName: shop
      automountServiceAccountToken: false
      containers:
      - name: manager
        image: app:1
        env:
        - name: KUBERNETES_SERVICE_HOST
          value: "127.0.0.1"
        - name: KUBERNETES_SERVICE_PORT
          value: "17443"
        volumeMounts:
        - name: cachesvc-client
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
      volumes:
      - name: token
        projected:
          defaultMode: 0444
          sources:
          - serviceAccountToken:
              path: token
          - configMap:
              name: kube-root-ca.crt
      - name: cachesvc-config
        configMap:
          name: ledger-statefulset-cachesvc
      - name: cachesvc-client
        emptyDir:
          medium: Memory
          sizeLimit: "8Mi"
      - name: cachesvc-tls
        emptyDir:
          medium: Memory
          sizeLimit: "8Mi"
      - name: cachesvc-tmp
        emptyDir:
          medium: Memory
          sizeLimit: "8Mi"
      initContainers:
      - name: cachesvc
        image: team/cachesvc:0
        restartPolicy: Always
        args:
        - serve
        - --config=/etc/cachesvc/cachesvc.yaml
        - --listen=127.0.0.1:17080
        - --metrics-listen=:17090
        - --tls-listen=127.0.0.1:17443
        - --client-dir=/var/run/cachesvc/client
        - --tls-dir=/var/run/cachesvc/tls
        - --log-format=json
        env:
        - name: CACHESVC_MAX_MEMORY
          value: auto
        - name: CACHESVC_URL
          value: http://127.0.0.1:17080
        - name: KUBERNETES_SERVICE_HOST
          value: api.internal
        ports:
        - name: cachesvc
          containerPort: 17090
        lifecycle:
          postStart:
            exec:
              command:
              - sh
              - "-c"
              - "cachesvc wait --url=:17090 --timeout=30s || true"
        startupProbe:
          httpGet:
            path: /livez
            port: cachesvc
          timeoutSeconds: 5
          periodSeconds: 1
          failureThreshold: 60
        readinessProbe:
          httpGet:
            path: /readyz
            port: cachesvc
          timeoutSeconds: 5
          periodSeconds: 5
        livenessProbe:
          httpGet:
            path: /livez
            port: cachesvc
          timeoutSeconds: 5
          periodSeconds: 10
          failureThreshold: 6
        resources:
          requests:
            cpu: "50m"
            memory: "112Mi"
          limits:
            memory: "256Mi"
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: cachesvc-config
          mountPath: /etc/cachesvc
          readOnly: true
        - name: cachesvc-client
          mountPath: /var/run/cachesvc/client
        - name: cachesvc-tls
          mountPath: /var/run/cachesvc/tls
        - name: cachesvc-tmp
          mountPath: /tmp
        - name: token
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
