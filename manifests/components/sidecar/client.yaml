# Values for the replacements in kustomization.yaml. It is never sent to the cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cachesvc-client
  annotations:
    config.kubernetes.io/local-config: "true"
data:
  folder: /etc/cachesvc-client
  kubeconfig: /etc/cachesvc-client/kubeconfig
  localVolumes: cachesvc-tmp
