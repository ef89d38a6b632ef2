{{- define "shop.pod" -}}
serviceAccountName: {{ .Release.Name }}
securityContext:
  runAsNonRoot: yes
  runAsUser: 1000
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The official Python client, on its in-cluster configuration. It lists once, and exits. */}}
{{- define "shop.client" -}}
image: {{ .Values.image }}
command: [python, -c]
args:
  - |
    from kubernetes import client, config

    config.load_incluster_config()
    api = client.CustomObjectsApi()
    namespace = open("/var/run/secrets/kubernetes.io/serviceaccount/namespace").read()
    *_, headers = api.list_namespaced_custom_object_with_http_info("shop.example.com", "v1", namespace, "orders")
    print(headers)
env:
  {{- with .Values.extraEnv }}{{ toYaml . | nindent 2 }}{{ end }}
securityContext:
  allowPrivilegeEscalation: off
  capabilities: {drop: [ALL]}
{{- end }}
