//! A kube-rs program that knows nothing of cachesvc. It watches one ConfigMap, and reads it each second.

use std::{env, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, watcher},
};

fn show(how: &str, found: Result<ConfigMap, impl std::error::Error>) {
    match found {
        Ok(found) => println!("{how} {}", found.data.unwrap_or_default()["message"]),
        Err(error) => println!("failed {error}"),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> kube::Result<()> {
    let name = env::args().nth(1).expect("the name of a ConfigMap");
    let api = Api::<ConfigMap>::default_namespaced(Client::try_default().await?);

    let by_name = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let changes = watcher(api.clone(), by_name).default_backoff().applied_objects();
    tokio::spawn(changes.for_each(async |found| show("watched", found)));

    loop {
        show("read", api.get(&name).await);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
