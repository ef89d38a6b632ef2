apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: cachesvc
          args:
            - serve
            - --config=/etc/cachesvc/cachesvc.yaml
            - --listen=unix:/tmp/admin.sock
            - --metrics-listen=:17090
            - --tls-listen=127.0.0.1:17443
            - --client-dir=/var/run/cachesvc/client
            - --tls-dir=/var/run/cachesvc/tls
            - --log-format=json
          env:
            # For `kubectl exec ... cachesvc status`.
            - name: CACHESVC_URL
              value: unix:/tmp/admin.sock
            # Takes the socket's place if the config file has `listen` or `queues`.
            - name: CACHESVC_PLAIN_ADDRESS
              value: 127.0.0.1:17080
            # ./clients gave these and the mount below to every container. The sidecar needs the real ones.
            - name: KUBERNETES_SERVICE_HOST
              $patch: delete
            - name: KUBERNETES_SERVICE_PORT
              $patch: delete
            - name: KUBERNETES_SERVICE_PORT_HTTPS
              $patch: delete
          ports:
            - name: cachesvc
              containerPort: 17090
          volumeMounts:
            - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              $patch: delete
            - name: cachesvc-client
              mountPath: /var/run/cachesvc/client
            - name: cachesvc-tls
              mountPath: /var/run/cachesvc/tls
      volumes:
        - name: cachesvc-client
          emptyDir:
            medium: Memory
            sizeLimit: 8Mi
        # The sidecar's key, which no other container mounts.
        - name: cachesvc-tls
          emptyDir:
            medium: Memory
            sizeLimit: 8Mi
