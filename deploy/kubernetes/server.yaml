apiVersion: v1
kind: Namespace
metadata:
  name: crannog
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: crannog, namespace: crannog}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: crannog, namespace: crannog}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: v1
kind: Service
metadata: {name: crannog, namespace: crannog}
spec:
  selector: {app.kubernetes.io/name: crannog}
  ports:
    - {name: http, port: 7420}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: crannog, namespace: crannog}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: crannog}
  template:
    metadata:
      labels: {app.kubernetes.io/name: crannog}
      annotations: {crannog-image: crannog}
    spec:
      serviceAccountName: crannog
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: crannog
          command: [python3, -m, crannog]
          # The Ingress in front of the Service does TLS.
          args: [serve, --listen, "0.0.0.0:7420", --state, /var/lib/crannog/state, --behind-proxy]
          envFrom:
            - configMapRef: {name: crannog}
          env:
            - {name: HOME, value: /tmp}
            - name: CRANNOG_KUBERNETES_IMAGE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['crannog-image']"}
          ports:
            - {name: http, containerPort: 7420}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/crannog}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: crannog}
        - name: tmp
          emptyDir: {}
