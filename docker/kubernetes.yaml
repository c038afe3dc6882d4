# It needs a Secret and a ConfigMap, both named fastproxy. docs/guides/deploying.md makes them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fastproxy
spec:
  serviceName: fastproxy-nodes
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/name: fastproxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fastproxy}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "4001"}
    spec:
      # Or the Service below sets FASTPROXY_PORT=tcp://…, which would be read as --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # --drain-delay, --drain-seconds, 5 s for the ledger, and a margin.
      terminationGracePeriodSeconds: 140
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fastproxy}
      containers:
        - name: fastproxy
          image: registry.example.com/fastproxy:TAG
          args:
            - serve
            - --config=/etc/fastproxy/fastproxy.yaml
            # Without a CPU limit, the default is one for each of the machine's CPUs.
            - --workers=2
            - --drain-delay=10
            - --drain-seconds=120
            - --log-format=json
          envFrom:
            - secretRef: {name: fastproxy}
          ports:
            - {name: http, containerPort: 4000}
            - {name: admin, containerPort: 4001}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/fastproxy}
            - {name: config, mountPath: /etc/fastproxy, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: fastproxy}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: fastproxy
spec:
  selector: {app.kubernetes.io/name: fastproxy}
  ports:
    - {name: http, port: 4000, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: fastproxy-nodes
spec:
  clusterIP: None
  # A node without a configuration is not ready, and must still take a publish.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: fastproxy}
  ports:
    - {name: admin, port: 4001, targetPort: admin}
---
# Headless, so that its name gives every ready engine's address: see docs/guides/autoscaling.md.
apiVersion: v1
kind: Service
metadata:
  name: engines
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: vllm}
  ports:
    - {name: http, port: 8000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fastproxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: fastproxy}
