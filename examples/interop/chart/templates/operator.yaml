apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-operator
  namespace: {{ .Release.Namespace }}
  labels: &labels
    app: {{ .Release.Name }}-operator
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        released: 2024-01-31
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "shop.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: 1e2
      initContainers:
        - &client
          name: migrate
          {{- include "shop.client" . | nindent 10 }}
      containers:
        - <<: *client
          name: manager
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
            - {name: peers, containerPort: 17443}
      volumes:
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
