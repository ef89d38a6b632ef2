# The stand-in asks for all namespaces, as an operator that knows nothing of tenants does.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
spec:
  template:
    spec:
      containers:
        - name: controller
          args:
            - |
              import signal, sys, time
              from kubernetes import client, config

              signal.signal(signal.SIGTERM, lambda *_: sys.exit())
              api = client.CoreV1Api(config.new_client_from_config())
              while True:
                  found = api.list_config_map_for_all_namespaces()
                  print("ConfigMaps:", *(f"{it.metadata.namespace}/{it.metadata.name}" for it in found.items))
                  time.sleep(10)
