//! A kube-rs controller that knows nothing of cachesvc. It gives each Greeting one ConfigMap with a generated name,
//! and judges by its own stores alone, as the ReplicaSet controller does.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, channel::mpsc, future};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, CustomResource, Resource, ResourceExt,
    api::{ObjectMeta, Patch},
    runtime::{Controller, WatchStreamExt, controller::Action, reflector, watcher},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced, schema = "disabled")]
struct GreetingSpec {}

struct Context {
    client: Client,
    children: reflector::Store<ConfigMap>,
    /// The owners whose new child the store has yet to show.
    expected: Mutex<HashSet<Option<String>>>,
}

async fn reconcile(owner: Arc<Greeting>, context: Arc<Context>) -> kube::Result<Action> {
    let (namespace, name, uid) = (owner.namespace().unwrap_or_default(), owner.name_any(), owner.uid());
    context.children.wait_until_ready().await.expect("the watch of ConfigMaps has ended");
    let is_owned =
        |child: &ConfigMap| child.owner_references().iter().any(|it| Some(&it.uid) == uid.as_ref());
    if context.children.find(is_owned).is_some() {
        context.expected.lock().unwrap().remove(&uid);
    } else if !context.expected.lock().unwrap().contains(&uid) {
        let metadata = ObjectMeta {
            generate_name: Some(format!("{name}-")),
            labels: Some([("owner".into(), name.clone())].into()),
            owner_references: Some(owner.controller_owner_ref(&()).into_iter().collect()),
            ..Default::default()
        };
        let children = Api::<ConfigMap>::namespaced(context.client.clone(), &namespace);
        children.create(&Default::default(), &ConfigMap { metadata, ..Default::default() }).await?;
        context.expected.lock().unwrap().insert(uid);
    }

    let status = Patch::Merge(json!({"status": {"observedGeneration": owner.metadata.generation}}));
    let owners = Api::<Greeting>::namespaced(context.client.clone(), &namespace);
    owners.patch_status(&name, &Default::default(), &status).await?;
    Ok(Action::await_change())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::try_default().await?;
    let ((children, writer), (changed, changes)) = (reflector::store(), mpsc::unbounded());
    let watching = watcher(Api::<ConfigMap>::all(client.clone()), Default::default())
        .default_backoff()
        .reflect(writer)
        .for_each(|_| future::ready(changed.unbounded_send(()).unwrap_or_default()));

    let context = Arc::new(Context { client: client.clone(), children, expected: Default::default() });
    let reconciling = Controller::new(Api::<Greeting>::all(client), Default::default())
        .reconcile_all_on(changes)
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(2)), context)
        .for_each(|result| future::ready(eprintln!("{result:?}")));
    future::join(watching, reconciling).await;
    Ok(())
}
