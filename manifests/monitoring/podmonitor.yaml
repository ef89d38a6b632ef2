apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: cachesvc
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      cachesvc: sidecar
  podMetricsEndpoints:
    - port: cachesvc
      interval: 30s
      # Keeps `namespace` for the pod's, by which alerts are routed. An informer's becomes `exported_namespace`.
      honorLabels: false
