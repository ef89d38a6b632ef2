# Helm 4 runs a post-renderer only as a plugin. This one runs the `cachesvc` on your PATH.
apiVersion: v1
type: postrenderer/v1
name: cachesvc
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: cachesvc
