# With the default values, this comment is all that is rendered.
{{- if .Values.ingress }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .Release.Name }}
spec:
  defaultBackend:
    service: {name: {{ .Release.Name }}, port: {number: 9443}}
{{- end }}
