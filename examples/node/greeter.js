// A @kubernetes/client-node controller that keeps its objects in cachesvc.
import { setTimeout as sleep } from "node:timers/promises";
import * as k8s from "@kubernetes/client-node";

const NAME = "greeter";
const MANAGED_BY = "app.kubernetes.io/managed-by";
const GREETINGS = { group: "example.com", version: "v1", plural: "greetings" };

const LIVE = k8s.setHeaderOptions("Cache-Control", "no-cache");
const APPLY = k8s.setHeaderOptions("Content-Type", k8s.PatchStrategy.ServerSideApply);
const MERGE = k8s.setHeaderOptions("Content-Type", k8s.PatchStrategy.MergePatch);

const config = new k8s.KubeConfig();
config.loadFromDefault();
const core = config.makeApiClient(k8s.CoreV1Api);
const custom = config.makeApiClient(k8s.CustomObjectsApi);

function ignoreNotFound(error) {
  if (error.code !== 404) throw error;
}

async function reconcile(namespace, name) {
  const key = { namespace, name };
  const current = await core.readNamespacedConfigMap(key).catch(ignoreNotFound);
  // The ConfigMap may be gone because its owner is, which the cache may not know yet.
  const freshness = current ? undefined : LIVE;
  const greeting = await custom.getNamespacedCustomObject({ ...GREETINGS, ...key }, freshness).catch(ignoreNotFound);
  if (!greeting) return;

  const { apiVersion, kind, metadata, spec, status } = greeting;
  if (current?.data?.message !== spec.message) {
    const owner = { apiVersion, kind, name, uid: metadata.uid, controller: true };
    const body = {
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name, labels: { [MANAGED_BY]: NAME }, ownerReferences: [owner] },
      data: { message: spec.message },
    };
    await core.patchNamespacedConfigMap({ ...key, body, fieldManager: NAME, force: true }, APPLY);
  }
  if (status?.observedGeneration !== metadata.generation) {
    const body = { status: { observedGeneration: metadata.generation } };
    await custom.patchNamespacedCustomObjectStatus({ ...GREETINGS, ...key, body }, MERGE);
  }
}

const waiting = new Set();
let queue = Promise.resolve();

// Reconciles run one at a time, and a key waits in the queue at most once.
function enqueue(namespace, name) {
  const key = `${namespace}/${name}`;
  if (waiting.has(key)) return;
  waiting.add(key);
  queue = queue.then(async () => {
    waiting.delete(key);
    try {
      await reconcile(namespace, name);
    } catch (error) {
      console.error(`${key}: ${error.message}`);
      setTimeout(enqueue, 2000, namespace, name);
    }
  });
}

// Watch stores nothing, unlike makeInformer. With no resourceVersion, each connection starts by
// replaying every object from the sidecar's memory, which covers whatever was missed in between.
async function watchForever(path, query) {
  const onEvent = (type, { metadata }) => type !== "ERROR" && enqueue(metadata.namespace, metadata.name);
  for (;;) {
    const error = await new Promise((done) => new k8s.Watch(config).watch(path, query, onEvent, done));
    if (error) console.error(`${path}: ${error.message}`);
    await sleep(1000);
  }
}

await Promise.all([
  watchForever("/api/v1/configmaps", { labelSelector: `${MANAGED_BY}=${NAME}` }),
  // A replay shows no deletions, so the timeout has every Greeting checked again from time to time.
  watchForever("/apis/example.com/v1/greetings", { timeoutSeconds: 300 }),
]);
