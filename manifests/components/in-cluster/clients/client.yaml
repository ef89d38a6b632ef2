# Values for the replacements in kustomization.yaml. It is never sent to the cluster.
apiVersion: cachesvc.local/v1
kind: Values
metadata:
  name: cachesvc-in-cluster
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  env:
    - name: KUBERNETES_SERVICE_HOST
      value: 127.0.0.1
    - name: KUBERNETES_SERVICE_PORT
      value: "17443"
    - name: KUBERNETES_SERVICE_PORT_HTTPS
      value: "17443"
    # It answers if the config file has `listen` or `queues`.
    - name: CACHESVC_URL
      value: http://127.0.0.1:17080
  localVolumes: cachesvc-client,cachesvc-tls,cachesvc-tmp
  mount:
    name: cachesvc-client
    mountPath: /var/run/secrets/kubernetes.io/serviceaccount
    readOnly: true
  # No apiserver takes this subPath, and its error shows the text.
  refusal:
    subPath: ../this-container-hides-the-token-or-has-its-own/use-cachesvc-inject
    mountPath: /refused
