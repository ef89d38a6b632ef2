#!/usr/bin/env bash
# A whole controller, made of curl and jq. The sidecar runs with ../queue.yaml.
set -uo pipefail

server=${CACHESVC_URL:-http://127.0.0.1:8080}

api() {
  curl --silent --show-error --noproxy '*' --max-time 60 "$server$1" "${@:2}"
}

patch() {
  api "$2" --fail-with-body --request PATCH --header "Content-Type: application/$1" --data-binary @-
}

# Fails to be retried. Paths start with $root, so that a write is refused once the claim has ended.
reconcile() {
  local claim=$1 root=$2 namespace name wanted current
  # The garbage collector deletes the ConfigMap, by its owner reference.
  holds '.gone or .object.metadata.deletionTimestamp' <<<"$claim" && return
  namespace=$(jq -r .namespace <<<"$claim")
  name=$(jq -r .name <<<"$claim")
  local greeting_path=$root/apis/example.com/v1/namespaces/$namespace/greetings/$name
  local configmap_path=$root/api/v1/namespaces/$namespace/configmaps/$name

  wanted=$(jq '.object | {
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: {
      name: .metadata.name,
      labels: {"app.kubernetes.io/managed-by": "greeter"},
      ownerReferences: [{apiVersion, kind, name: .metadata.name, uid: .metadata.uid, controller: true}]
    },
    data: {message: .spec.message}
  }' <<<"$claim") || return
  current=$(api "$configmap_path") || return
  # Would merging what is wanted change anything? It always changes the Status that comes with a 404.
  if holds '. * input != .' <<<"$current$wanted"; then
    patch apply-patch+yaml "$configmap_path?fieldManager=greeter&force=true" <<<"$wanted" || return
  fi

  if holds '.object | .status.observedGeneration != .metadata.generation' <<<"$claim"; then
    jq '.object.metadata | {metadata: {resourceVersion}, status: {observedGeneration: .generation}}' <<<"$claim" |
      patch merge-patch+json "$greeting_path/status"
  fi
}

holds() {
  jq --exit-status "$1" >/dev/null
}

while true; do
  # If this fails the sidecar is restarting, and will then enqueue every Greeting.
  claim=$(api /cachesvc/v1/queues/greetings/next --fail --request POST) || { sleep 1; continue; }
  [[ $claim ]] || continue
  id=$(jq -r .id <<<"$claim")
  if output=$(reconcile "$claim" "/cachesvc/claimed/$id" 2>&1); then
    result='{}'
  else
    result=$(jq --raw-input --slurp '{error: .[-1000:]}' <<<"$output")
  fi
  api "/cachesvc/v1/claims/$id/done" --fail --header 'Content-Type: application/json' --data-binary "$result"
done
