//! A kube-rs controller that keeps its objects in cachesvc.

use std::{env, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config, CustomResource, Resource, ResourceExt,
    api::{PartialObjectMeta, Patch, PatchParams},
    config::KubeConfigOptions,
    runtime::{Controller, controller::Action, watcher},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

const NAME: &str = "greeter";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
#[kube(status = "GreetingStatus", schema = "disabled")]
struct GreetingSpec {
    message: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct GreetingStatus {
    observed_generation: Option<i64>,
}

struct Clients {
    cached: Client,
    live: Client,
}

async fn reconcile(key: Arc<PartialObjectMeta<Greeting>>, clients: Arc<Clients>) -> kube::Result<Action> {
    let (namespace, name) = (key.namespace().unwrap_or_default(), key.name_any());
    let current = Api::<ConfigMap>::namespaced(clients.cached.clone(), &namespace).get_opt(&name).await?;
    let source = match current {
        Some(_) => &clients.cached,
        // The ConfigMap may be gone because its owner is, which the cache may not know yet.
        None => &clients.live,
    };
    let Some(greeting) = Api::<Greeting>::namespaced(source.clone(), &namespace).get_opt(&name).await? else {
        return Ok(Action::await_change());
    };
    converge(&greeting, current, &clients.cached).await
}

async fn reconcile_stored(greeting: Arc<Greeting>, clients: Arc<Clients>) -> kube::Result<Action> {
    let (namespace, name) = (greeting.namespace().unwrap_or_default(), greeting.name_any());
    let current = Api::<ConfigMap>::namespaced(clients.cached.clone(), &namespace).get_opt(&name).await?;
    converge(&greeting, current, &clients.cached).await
}

async fn converge(greeting: &Greeting, current: Option<ConfigMap>, client: &Client) -> kube::Result<Action> {
    let (namespace, name) = (greeting.namespace().unwrap_or_default(), greeting.name_any());
    let greetings = Api::<Greeting>::namespaced(client.clone(), &namespace);
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), &namespace);

    let message = current.and_then(|config_map| config_map.data?.remove("message"));
    if message.as_ref() != Some(&greeting.spec.message) {
        let desired = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": name,
                "labels": {MANAGED_BY: NAME},
                "ownerReferences": [greeting.controller_owner_ref(&())],
            },
            "data": {"message": greeting.spec.message},
        });
        config_maps.patch(&name, &PatchParams::apply(NAME).force(), &Patch::Apply(desired)).await?;
    }

    let generation = greeting.metadata.generation;
    if greeting.status.as_ref().and_then(|status| status.observed_generation) != generation {
        let status = json!({"status": {"observedGeneration": generation}});
        greetings.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    }
    Ok(Action::await_change())
}

async fn connect(context: &str) -> Result<Client, Box<dyn std::error::Error>> {
    let options = KubeConfigOptions { context: Some(context.into()), ..Default::default() };
    Ok(Config::from_kubeconfig(&options).await?.try_into()?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let clients = Clients { cached: connect("cached").await?, live: connect("live").await? };

    let client = clients.cached.clone();
    let config_maps = Api::<ConfigMap>::all(client.clone());
    let managed = watcher::Config::default().labels(&format!("{MANAGED_BY}={NAME}"));
    let retry = || Action::requeue(Duration::from_secs(2));

    if env::var("OWN_CACHE").is_ok_and(|value| value == "true") {
        // Whole Greetings come from the Controller's own store, as is usual with kube-rs.
        Controller::new(Api::<Greeting>::all(client), watcher::Config::default())
            .owns(config_maps, managed)
            .shutdown_on_signal()
            .run(reconcile_stored, |_, _, _| retry(), Arc::new(clients))
            .for_each(report)
            .await;
    } else {
        // A Controller stores what it watches, so it watches only metadata. `owns` stores nothing.
        Controller::new(Api::<PartialObjectMeta<Greeting>>::all(client), watcher::Config::default())
            .owns(config_maps, managed)
            .shutdown_on_signal()
            .run(reconcile, |_, _, _| retry(), Arc::new(clients))
            .for_each(report)
            .await;
    }
    Ok(())
}

async fn report<T>(result: Result<T, impl std::fmt::Debug>) {
    if let Err(error) = result {
        eprintln!("{error:?}");
    }
}
