// What should exist for a Site, as in sites.py. worker.mjs runs it.
import { createHash } from "node:crypto";

const PLATFORM = "/api/v1/namespaces/platform";

// Returns the body of `done`, or throws to be retried.
export async function reconcile({ gone, object: site, children: owned }, api) {
  // `gone` may only mean out of this sidecar's scope, so it is never a reason to delete anything.
  if (gone) return {};
  if (site.metadata.deletionTimestamp) {
    await api("DELETE", `${PLATFORM}/configmaps/${recordName(site)}`, { ok: [404] });
    return {};
  }

  const { authority, replicas, host } = site.spec;
  const encoded = (await api("GET", `${PLATFORM}/secrets/${authority}`, { ok: [404] }))?.data?.["ca.crt"];
  // No error, since the Secret's arrival is a trigger. No `children`, so what is running stays.
  if (!encoded) return { status: status(site, false, "NoAuthority", `The Secret ${authority} has no ca.crt`) };

  const isNew = await publishRecord(site, api);
  const available = owned.find((each) => each.kind === "Deployment")?.status?.availableReplicas ?? 0;
  const isReady = available >= replicas;
  return {
    children: children(site, Buffer.from(encoded, "base64").toString()),
    status: status(site, isReady, isReady ? "Available" : "Deploying", `${available} of ${replicas} replicas are available`),
    events: isNew ? [{ type: "Normal", reason: "Published", message: host }] : [],
  };
}

function children({ metadata: { name }, spec: { host, image, replicas } }, certificate) {
  const labels = { "app.kubernetes.io/managed-by": "sites", "app.kubernetes.io/instance": name };
  // A new digest replaces the pods.
  const digest = createHash("sha256").update(`${host}\n${certificate}`).digest("hex");
  const template = {
    metadata: { labels, annotations: { "example.com/settings": digest } },
    spec: {
      containers: [{ name: "site", image, volumeMounts: [{ name: "settings", mountPath: "/etc/site" }] }],
      volumes: [{ name: "settings", configMap: { name } }],
    },
  };
  const metadata = { name, labels };
  return [
    { apiVersion: "v1", kind: "ConfigMap", metadata, data: { host, "ca.crt": certificate } },
    { apiVersion: "apps/v1", kind: "Deployment", metadata, spec: { replicas, selector: { matchLabels: labels }, template } },
    { apiVersion: "v1", kind: "Service", metadata, spec: { selector: labels, ports: [{ port: 80 }] } },
  ];
}

function status(site, isReady, reason, message) {
  const ready = { type: "Ready", status: isReady ? "True" : "False", reason, message };
  return { observedGeneration: site.metadata.generation, conditions: [ready] };
}

// True if it was missing or wrong.
async function publishRecord(site, api) {
  const data = { host: site.spec.host, target: `${site.metadata.name}.${site.metadata.namespace}.svc` };
  const body = { metadata: { name: recordName(site) }, data };
  const path = `${PLATFORM}/configmaps/${recordName(site)}`;
  const current = await api("GET", path, { ok: [404] });
  if (current?.data?.host === data.host && current.data.target === data.target) return false;
  await (current ? api("PUT", path, { body }) : api("POST", `${PLATFORM}/configmaps`, { body }));
  return true;
}

function recordName(site) {
  return `dns-${site.metadata.uid}`;
}
