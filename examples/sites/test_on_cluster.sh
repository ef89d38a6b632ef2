#!/usr/bin/env bash
# A Site's life on a real apiserver. From this folder, with any worker as the last words:
#   cachesvc demo --config cachesvc.yaml --apply setup.yaml site.yaml -- ./test_on_cluster.sh python3 worker.py
set -euo pipefail

"$@" &

# Usage: expect WANTED JSONPATH KUBECTL-ARGUMENT...
expect() {
  cachesvc wait --idle sites
  found=$(kubectl get "${@:3}" --output "jsonpath=$2")
  [[ $found == "$1" ]] || { echo "${*:3}: $2 is '$found', not '$1'" >&2; exit 1; }
}

expect NoAuthority '{.status.conditions[0].reason}' site shop

kubectl create secret generic customers --namespace platform --from-literal=ca.crt=first
expect first '{.data.ca\.crt}' configmap shop
expect shop.example.com '{.items[*].data.host}' configmaps --namespace platform

kubectl delete service shop --wait=false
expect 80 '{.spec.ports[0].port}' service shop

# This cluster runs no pods, so the test says that one is up.
kubectl patch deployment shop --subresource status --type merge \
  --patch '{"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}}'
expect True '{.status.conditions[0].status}' site shop

kubectl delete site shop
expect '' '{.items[*].data.host}' configmaps --namespace platform
