apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-ledger
spec:
  serviceName: {{ .Release.Name }}-ledger
  selector:
    matchLabels: {app: {{ .Release.Name }}-ledger}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-ledger}
    spec:
      {{- include "shop.pod" . | nindent 6 }}
      # It mounts its token by hand.
      automountServiceAccountToken: false
      containers:
        - name: manager
          {{- include "shop.client" . | nindent 10 }}
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: token
          projected:
            defaultMode: 0444
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
