// All of the operator that is not its own logic. For more workers, run it again with another WORKER.
import { reconcile } from "./sites.mjs";

// Gives undefined for an empty answer, or a failure in `ok`. Under a claim, reads are followed.
async function call(method, path, { body, ok = [], claim } = {}) {
  const url = (process.env.CACHESVC_URL ?? "http://127.0.0.1:8080") + (claim ? `/cachesvc/claimed/${claim}` : "") + path;
  const response = await fetch(url, { method, body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
  const text = await response.text();
  if (!response.ok && !ok.includes(response.status)) throw new Error(`${method} ${path}: ${response.status} ${text}`);
  return response.ok && text ? JSON.parse(text) : undefined;
}

for (;;) {
  try {
    const claim = await call("POST", `/cachesvc/v1/queues/sites/next?worker=${process.env.WORKER ?? "main"}`);
    if (!claim) continue;
    const api = (method, path, options) => call(method, path, { ...options, claim: claim.id });
    // After a 410 or a 424 the sidecar knows why, and the key comes again.
    const done = (body) => call("POST", `/cachesvc/v1/claims/${claim.id}/done`, { body, ok: [410, 424] });
    await reconcile(claim, api).then(done).catch((error) => done({ error: String(error).toWellFormed() }));
  } catch (error) {
    console.error(error.cause?.message ?? error.message);
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
