// A @kubernetes/client-node controller with no informer. The sidecar runs with ../queue.yaml.
import { setTimeout as sleep } from "node:timers/promises";
import * as k8s from "@kubernetes/client-node";

const NAME = "greeter";
const MANAGED_BY = "app.kubernetes.io/managed-by";
const GREETINGS = { group: "example.com", version: "v1", plural: "greetings" };
const WORKERS = 4;

const config = new k8s.KubeConfig();
config.loadFromDefault();
const core = config.makeApiClient(k8s.CoreV1Api);
const custom = config.makeApiClient(k8s.CustomObjectsApi);

// Throws to be retried.
async function reconcile({ id, namespace, name, gone, object }) {
  const { apiVersion, kind, metadata, spec, status } = object;
  // The garbage collector deletes the ConfigMap, by its owner reference.
  if (gone || metadata.deletionTimestamp) return;

  const key = { namespace, name };
  const current = await core.readNamespacedConfigMap(key).catch(ignoreNotFound);
  const isCurrent =
    current?.data?.message === spec.message &&
    current.metadata.labels?.[MANAGED_BY] === NAME &&
    current.metadata.ownerReferences?.some((owner) => owner.uid === metadata.uid);
  if (!isCurrent) {
    const owner = { apiVersion, kind, name, uid: metadata.uid, controller: true };
    const body = {
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name, labels: { [MANAGED_BY]: NAME }, ownerReferences: [owner] },
      data: { message: spec.message },
    };
    const options = claimedPatch(id, k8s.PatchStrategy.ServerSideApply);
    await core.patchNamespacedConfigMap({ ...key, body, fieldManager: NAME, force: true }, options);
  }
  if (status?.observedGeneration !== metadata.generation) {
    const { resourceVersion, generation } = metadata;
    const body = { metadata: { resourceVersion }, status: { observedGeneration: generation } };
    const options = claimedPatch(id, k8s.PatchStrategy.MergePatch);
    await custom.patchNamespacedCustomObjectStatus({ ...GREETINGS, ...key, body }, options);
  }
}

function ignoreNotFound(error) {
  if (error.code !== 404) throw error;
}

// With this header, a write is refused once the claim has ended.
function claimedPatch(id, strategy) {
  return k8s.setHeaderOptions("Cachesvc-Claim", id, k8s.setHeaderOptions("Content-Type", strategy));
}

async function post(path, body) {
  const response = await fetch(`${config.getCurrentCluster().server}/cachesvc/v1/${path}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(60_000),
  });
  if (!response.ok) throw new Error(`${path}: ${response.status} ${await response.text()}`);
  return response.status === 204 ? undefined : response.json();
}

async function work() {
  for (;;) {
    try {
      const claim = await post("queues/greetings/next");
      if (!claim) continue;
      const result = await reconcile(claim).catch((error) => ({ error: String(error).slice(0, 1000).toWellFormed() }));
      await post(`claims/${claim.id}/done`, result);
    } catch (error) {
      // The sidecar is restarting, or the claim has ended. Either way the key will come again.
      console.error(error.cause?.message ?? error.message);
      await sleep(1000);
    }
  }
}

// A key has one claim at a time, so the workers need no lock.
await Promise.all(Array.from({ length: WORKERS }, work));
