image: python:3.13-slim
extraEnv: []
extraVolumes: []
podAnnotations: {}
ingress: false
