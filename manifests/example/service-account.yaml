apiVersion: v1
kind: ServiceAccount
metadata:
  name: controller
  namespace: cachesvc-example
