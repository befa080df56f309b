# Written by docker/kubernetes/generate.py. Change it in an overlay of your own.
apiVersion: v1
kind: ConfigMap
metadata:
  name: example-gin
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: gin
immutable: true
data:
  run.gin: |
    Run.total_timesteps = 204800
    Env.id = 'CartPole-v1'
    Collection.collectors = 2
    Collection.envs_per_collector = 8
    Collection.unroll_length = 128
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: example-tls
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: tls
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: example-tls
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: tls
  annotations:
    kubernetes.io/service-account.name: example-tls
type: kubernetes.io/service-account-token
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: example-runs
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: runs
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 10Gi
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: example-private
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: private
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: rollcast
      app.kubernetes.io/instance: example
  policyTypes:
  - Ingress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: rollcast
          app.kubernetes.io/instance: example
---
apiVersion: v1
kind: Service
metadata:
  name: example-replay-server
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: replay-server
spec:
  selector:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: replay-server
  ports:
  - name: reverb
    port: 8008
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: example-replay-server
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: replay-server
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcast
      app.kubernetes.io/instance: example
      app.kubernetes.io/component: replay-server
      rollcast/settings: cf65386e6a78c541
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollcast
        app.kubernetes.io/instance: example
        app.kubernetes.io/component: replay-server
        rollcast/settings: cf65386e6a78c541
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/arch: amd64
      containers:
      - name: replay-server
        image: rollcast
        command:
        - rollcast
        args:
        - replay_server
        - --gin_files=/etc/rollcast/run.gin
        - --server_timeout=600
        - --peer_timeout=600
        - --tls_dir=/etc/rollcast-tls
        - --port=8008
        - --listen=all
        - --when_done=idle
        env:
        - name: HOME
          value: /tmp
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        - name: gin
          mountPath: /etc/rollcast
          readOnly: true
        - name: tls
          mountPath: /etc/rollcast-tls
          readOnly: true
        resources:
          requests:
            cpu: 500m
            memory: 2Gi
        ports:
        - name: reverb
          containerPort: 8008
        startupProbe:
          tcpSocket:
            port: 8008
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        readinessProbe:
          tcpSocket:
            port: 8008
          periodSeconds: 10
          timeoutSeconds: 5
        livenessProbe:
          tcpSocket:
            port: 8008
          periodSeconds: 30
          timeoutSeconds: 10
          failureThreshold: 10
      volumes:
      - name: tmp
        emptyDir: {}
      - name: gin
        configMap:
          name: example-gin
      - name: tls
        secret:
          secretName: example-tls
          defaultMode: 288
          items:
          - key: token
            path: secret
---
apiVersion: v1
kind: Service
metadata:
  name: example-variable-server
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: variable-server
spec:
  selector:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: variable-server
  ports:
  - name: reverb
    port: 8009
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: example-variable-server
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: variable-server
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcast
      app.kubernetes.io/instance: example
      app.kubernetes.io/component: variable-server
      rollcast/settings: cf65386e6a78c541
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollcast
        app.kubernetes.io/instance: example
        app.kubernetes.io/component: variable-server
        rollcast/settings: cf65386e6a78c541
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9090'
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/arch: amd64
      containers:
      - name: variable-server
        image: rollcast
        command:
        - rollcast
        args:
        - variable_server
        - --gin_files=/etc/rollcast/run.gin
        - --server_timeout=600
        - --peer_timeout=600
        - --tls_dir=/etc/rollcast-tls
        - --port=8009
        - --listen=all
        - --when_done=idle
        - --metrics_port=9090
        env:
        - name: HOME
          value: /tmp
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        - name: gin
          mountPath: /etc/rollcast
          readOnly: true
        - name: tls
          mountPath: /etc/rollcast-tls
          readOnly: true
        resources:
          requests:
            cpu: 500m
            memory: 1Gi
        ports:
        - name: reverb
          containerPort: 8009
        - name: metrics
          containerPort: 9090
        startupProbe:
          tcpSocket:
            port: 8009
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        readinessProbe:
          tcpSocket:
            port: 8009
          periodSeconds: 10
          timeoutSeconds: 5
        livenessProbe:
          tcpSocket:
            port: 8009
          periodSeconds: 30
          timeoutSeconds: 10
          failureThreshold: 10
      volumes:
      - name: tmp
        emptyDir: {}
      - name: gin
        configMap:
          name: example-gin
      - name: tls
        secret:
          secretName: example-tls
          defaultMode: 288
          items:
          - key: token
            path: secret
---
apiVersion: batch/v1
kind: Job
metadata:
  name: example-learner
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: learner
spec:
  backoffLimit: 3
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions:
      - type: DisruptionTarget
        status: 'True'
    - action: Ignore
      onExitCodes:
        containerName: learner
        operator: In
        values:
        - 143
    - action: FailJob
      onExitCodes:
        containerName: learner
        operator: In
        values:
        - 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollcast
        app.kubernetes.io/instance: example
        app.kubernetes.io/component: learner
        rollcast/settings: cf65386e6a78c541
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9090'
        cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/arch: amd64
      restartPolicy: Never
      initContainers:
      - name: evaluator
        image: rollcast
        command:
        - rollcast
        args:
        - evaluator
        - --gin_files=/etc/rollcast/run.gin
        - --server_timeout=600
        - --peer_timeout=600
        - --tls_dir=/etc/rollcast-tls
        - --root_dir=/runs/example
        - --when_done=idle
        - --variable_container_server_address=example-variable-server:8009
        env:
        - name: HOME
          value: /tmp
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        - name: runs
          mountPath: /runs
        - name: gin
          mountPath: /etc/rollcast
          readOnly: true
        - name: tls
          mountPath: /etc/rollcast-tls
          readOnly: true
        resources:
          requests:
            cpu: 500m
            memory: 1536Mi
        restartPolicy: Always
      containers:
      - name: learner
        image: rollcast
        command:
        - rollcast
        args:
        - learner
        - --gin_files=/etc/rollcast/run.gin
        - --server_timeout=600
        - --peer_timeout=600
        - --tls_dir=/etc/rollcast-tls
        - --root_dir=/runs/example
        - --run_id=example
        - --resume
        - --replay_buffer_server_address=example-replay-server:8008
        - --variable_container_server_address=example-variable-server:8009
        - --collector_timeout=86400
        - --metrics_port=9090
        - --metrics_listen=all
        env:
        - name: HOME
          value: /tmp
        - name: ROLLCAST_CORES
          valueFrom:
            resourceFieldRef:
              resource: requests.cpu
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        - name: runs
          mountPath: /runs
        - name: gin
          mountPath: /etc/rollcast
          readOnly: true
        - name: tls
          mountPath: /etc/rollcast-tls
          readOnly: true
        resources:
          requests:
            cpu: '2'
            memory: 4Gi
        ports:
        - name: metrics
          containerPort: 9090
        startupProbe:
          httpGet:
            path: /metrics
            port: 9090
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        readinessProbe:
          periodSeconds: 10
          timeoutSeconds: 5
          exec:
            command:
            - test
            - -e
            - /runs/example/summary.json
        livenessProbe:
          httpGet:
            path: /metrics
            port: 9090
          periodSeconds: 30
          timeoutSeconds: 10
          failureThreshold: 10
      volumes:
      - name: tmp
        emptyDir: {}
      - name: runs
        persistentVolumeClaim:
          claimName: example-runs
      - name: gin
        configMap:
          name: example-gin
      - name: tls
        secret:
          secretName: example-tls
          defaultMode: 288
          items:
          - key: token
            path: secret
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: example-collector
  labels:
    app.kubernetes.io/name: rollcast
    app.kubernetes.io/instance: example
    app.kubernetes.io/component: collector
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcast
      app.kubernetes.io/instance: example
      app.kubernetes.io/component: collector
      rollcast/settings: cf65386e6a78c541
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollcast
        app.kubernetes.io/instance: example
        app.kubernetes.io/component: collector
        rollcast/settings: cf65386e6a78c541
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/arch: amd64
      tolerations:
      - key: cloud.google.com/gke-spot
        operator: Exists
        effect: NoSchedule
      - key: cloud.google.com/gke-preemptible
        operator: Exists
        effect: NoSchedule
      - key: kubernetes.azure.com/scalesetpriority
        operator: Exists
        effect: NoSchedule
      containers:
      - name: collector
        image: rollcast-collector
        command:
        - rollcast
        args:
        - collector
        - --gin_files=/etc/rollcast/run.gin
        - --server_timeout=600
        - --peer_timeout=600
        - --tls_dir=/etc/rollcast-tls
        - --replay_buffer_server_address=example-replay-server:8008
        - --variable_container_server_address=example-variable-server:8009
        - --when_done=idle
        env:
        - name: HOME
          value: /tmp
        - name: ROLLCAST_CORES
          valueFrom:
            resourceFieldRef:
              resource: requests.cpu
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        - name: gin
          mountPath: /etc/rollcast
          readOnly: true
        - name: tls
          mountPath: /etc/rollcast-tls
          readOnly: true
        resources:
          requests:
            cpu: '1'
            memory: 768Mi
      volumes:
      - name: tmp
        emptyDir: {}
      - name: gin
        configMap:
          name: example-gin
      - name: tls
        secret:
          secretName: example-tls
          defaultMode: 288
          items:
          - key: token
            path: secret
