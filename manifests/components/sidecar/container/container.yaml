apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        cachesvc: sidecar
    spec:
      initContainers:
        - name: cachesvc
          image: cachesvc
          # A native sidecar: it starts before the controller, and stops after it.
          restartPolicy: Always
          env:
            # With hostNetwork these two are equal, and the sidecar refuses to start.
            - name: CACHESVC_POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: CACHESVC_HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          # No readiness probe: an informer may be waiting for the controller's own CRD or conversion webhook.
          startupProbe:
            httpGet:
              path: /livez
              port: cachesvc
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          # Patient, because a restart lists everything again.
          livenessProbe:
            httpGet:
              path: /livez
              port: cachesvc
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # No CPU limit: each read of the controller's would wait out the throttling.
          # By default, maxMemory is nine tenths of the memory limit.
          resources:
            requests:
              cpu: 50m
              memory: 112Mi
            limits:
              memory: 256Mi
          terminationMessagePolicy: FallbackToLogsOnError
          # No user: the pod's applies, or one that the cluster assigns, or the image's.
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            # No subPath, which would never see a change to the ConfigMap.
            - name: cachesvc-config
              mountPath: /etc/cachesvc
              readOnly: true
            - name: cachesvc-tmp
              mountPath: /tmp
      volumes:
        - name: cachesvc-config
          configMap:
            name: cachesvc
        - name: cachesvc-tmp
          emptyDir:
            medium: Memory
            sizeLimit: 8Mi
