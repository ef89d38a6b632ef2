#!/usr/bin/env bash
# A whole controller, made of curl and jq. The sidecar runs with ../queue.yaml.
set -uo pipefail

# Turns a claim into what should be. The sidecar writes whatever differs.
reconcile() {
  jq 'if .gone then {} else {
    children: [{
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: {name, labels: {"app.kubernetes.io/managed-by": "greeter"}},
      data: {message: .object.spec.message}
    }],
    status: {observedGeneration: .object.metadata.generation}
  } end'
}

post() {
  curl --silent --show-error --fail --noproxy '*' --max-time 60 --data-binary "$2" \
    "${CACHESVC_URL:-http://127.0.0.1:8080}/cachesvc/v1/$1"
}

# After a failure the key comes again: asking under the same name ends an open claim as an error.
while true; do
  claim=$(post 'queues/greetings/next?worker=greeter' '') || { sleep 1; continue; }
  [[ $claim ]] || continue
  wanted=$(reconcile <<<"$claim") && post "claims/$(jq -r .id <<<"$claim")/done" @- <<<"$wanted"
done
