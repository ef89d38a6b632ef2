// A @kubernetes/client-node program that knows nothing of cachesvc. It watches one ConfigMap, and reads it each second.
import { setTimeout as sleep } from "node:timers/promises";
import { CoreV1Api, KubeConfig, ListWatch, Watch } from "@kubernetes/client-node";

const name = process.argv[2];
const config = new KubeConfig();
config.loadFromCluster();
const { namespace } = config.getContextObject(config.getCurrentContext());
const core = config.makeApiClient(CoreV1Api);

const fieldSelector = `metadata.name=${name}`;
const list = () => core.listNamespacedConfigMap({ namespace, fieldSelector });
const path = `/api/v1/namespaces/${namespace}/configmaps`;
const informer = new ListWatch(path, new Watch(config), list, false, undefined, fieldSelector);
for (const verb of ["add", "update"]) informer.on(verb, (found) => console.log("watched", found.data.message));
// This library's informer stops at any error.
informer.on("error", (error) => {
  console.log("failed", error.message);
  setTimeout(() => informer.start(), 1000);
});
await informer.start();

for (;;) {
  try {
    console.log("read", (await core.readNamespacedConfigMap({ namespace, name })).data.message);
  } catch (error) {
    console.log("failed", error.message);
  }
  await sleep(1000);
}
