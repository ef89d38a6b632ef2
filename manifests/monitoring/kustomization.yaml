# Needs the Prometheus Operator's CRDs. Apply it once, in the namespace where Prometheus runs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - podmonitor.yaml
  - rules.yaml
configMapGenerator:
  - name: cachesvc-dashboard
    files:
      - cachesvc.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
