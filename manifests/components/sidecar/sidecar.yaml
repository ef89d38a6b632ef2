apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: cachesvc
          args:
            - serve
            - --config=/etc/cachesvc/cachesvc.yaml
            - --metrics-listen=:9090
            - --log-format=json
          ports:
            - name: cachesvc
              containerPort: 9090
      volumes:
        # Named again to keep their order, since a new order would roll the pods.
        - name: cachesvc-config
        - name: cachesvc-kubeconfig
          configMap:
            name: cachesvc-kubeconfig
