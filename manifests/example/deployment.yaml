apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
  labels:
    # The sidecar component patches each Deployment that has this label.
    cachesvc: sidecar
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: controller
    spec:
      serviceAccountName: controller
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        # A stand-in for your controller. It borrows the image for its Python and Kubernetes client.
        - name: controller
          image: cachesvc
          command: [python, -u, -c]
          args:
            - |
              import os, signal, sys, time
              from kubernetes import client, config

              signal.signal(signal.SIGTERM, lambda *_: sys.exit())
              api = client.CoreV1Api(config.new_client_from_config())
              while True:
                  found = api.list_namespaced_config_map(os.environ["NAMESPACE"])
                  print("ConfigMaps:", *(item.metadata.name for item in found.items))
                  time.sleep(10)
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          resources:
            requests:
              cpu: 10m
              memory: 128Mi
            limits:
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
