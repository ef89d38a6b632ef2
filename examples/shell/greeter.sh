#!/usr/bin/env bash
# A controller made of curl and jq. It needs no token, no CA and no cache of its own.
set -uo pipefail

server=${CACHESVC_URL:-http://127.0.0.1:8080}

api() {
  curl --silent --show-error --noproxy '*' "$server$1" "${@:2}"
}

reconcile() {
  local namespace=$1 name=$2 current greeting freshness=()
  local greeting_path=/apis/example.com/v1/namespaces/$namespace/greetings/$name
  local configmap_path=/api/v1/namespaces/$namespace/configmaps/$name

  current=$(api "$configmap_path") || return
  if [[ $(jq -r .kind <<<"$current") != ConfigMap ]]; then
    # The ConfigMap may be gone because its owner is, which the cache may not know yet.
    freshness=(--header 'Cache-Control: no-cache')
  fi
  greeting=$(api "$greeting_path" --fail "${freshness[@]}") || return

  if [[ $(jq .data.message <<<"$current") != "$(jq .spec.message <<<"$greeting")" ]]; then
    jq '{
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: {
        name: .metadata.name,
        labels: {"app.kubernetes.io/managed-by": "greeter"},
        ownerReferences: [{apiVersion, kind, name: .metadata.name, uid: .metadata.uid, controller: true}]
      },
      data: {message: .spec.message}
    }' <<<"$greeting" | patch apply-patch+yaml "$configmap_path?fieldManager=greeter&force=true" || return
  fi
  if jq --exit-status '.status.observedGeneration != .metadata.generation' <<<"$greeting" >/dev/null; then
    jq '{status: {observedGeneration: .metadata.generation}}' <<<"$greeting" |
      patch merge-patch+json "$greeting_path/status"
  fi
}

patch() {
  api "$2" --fail --request PATCH --header "Content-Type: application/$1" --data-binary @- --output /dev/null
}

keys='if .type == "ERROR" then error(.object.message)
      elif .type == "DELETED" then empty
      else .object.metadata | "\(.namespace) \(.name)" end'

# Each watch starts by replaying every Greeting from the sidecar's memory. Ending it after 10 s
# therefore retries failures and repairs ConfigMaps, at no cost to the apiserver.
while true; do
  api '/apis/example.com/v1/greetings?watch=1&timeoutSeconds=10&cachesvc.predicate=generation' --fail --no-buffer |
    jq --unbuffered --raw-output "$keys" |
    while read -r namespace name; do
      reconcile "$namespace" "$name"
    done
  sleep 1
done
