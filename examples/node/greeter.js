// A whole controller, with no library. The sidecar runs with ../queue.yaml.
import { setTimeout as sleep } from "node:timers/promises";

const SIDECAR = process.env.CACHESVC_URL ?? "http://127.0.0.1:8080";

// Returns what should be. The sidecar writes whatever differs.
function reconcile({ name, object }) {
  const metadata = { name, labels: { "app.kubernetes.io/managed-by": "greeter" } };
  return {
    children: [{ apiVersion: "v1", kind: "ConfigMap", metadata, data: { message: object.spec.message } }],
    status: { observedGeneration: object.metadata.generation },
  };
}

async function post(path, body) {
  const response = await fetch(`${SIDECAR}/cachesvc/v1/${path}`, { method: "POST", body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`${path}: ${response.status} ${await response.text()}`);
  return response.status === 204 ? undefined : response.json();
}

async function work(worker) {
  for (;;) {
    try {
      const claim = await post(`queues/greetings/next?worker=${worker}`);
      if (claim) await post(`claims/${claim.id}/done`, claim.gone ? {} : reconcile(claim));
    } catch (error) {
      // The key comes again: asking under the same name ends an open claim as an error.
      console.error(error.cause?.message ?? error.message);
      await sleep(1000);
    }
  }
}

// A key has one claim at a time, so the workers need no lock.
await Promise.all(["a", "b", "c", "d"].map(work));
