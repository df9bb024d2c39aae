# Two replicas behind one UDP address. Set `image` and `forward`, and then:
#
#   sigverifyd identity new identity.json
#   kubectl create secret generic sigverifyd --from-file=identity.json
#   kubectl apply --filename kubernetes.yml
apiVersion: v1
kind: ConfigMap
metadata:
  name: sigverifyd
data:
  sigverifyd.toml: |
    listen = ["udp://0.0.0.0:9000", "quic://0.0.0.0:9009"]
    forward = ["quic://10.0.0.2:8009"]
    metrics = "0.0.0.0:9464"
    identity = "identity.json"

    [stakes]
    # Without it, every QUIC sender is unstaked.
    #rpc = "http://10.0.0.2:8899"

    [threads]
    # Right only where the kubelet has cpuManagerPolicy: static. Elsewhere the
    # CPUs are shared with other pods, so turn it off.
    pin = true

    [log]
    format = "json"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sigverifyd
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: sigverifyd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sigverifyd}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # From containerd 2.0 this bars io_uring. The daemon then warns once and
        # uses recvmmsg, which costs nearly the same: no reason for Unconfined.
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sigverifyd}
      containers:
        - name: sigverifyd
          # Built from the Dockerfile, and pushed to a registry of yours.
          image: registry.example/sigverifyd:0.1.0
          args: [run, --config, /etc/sigverifyd/sigverifyd.toml]
          ports:
            - {name: udp, containerPort: 9000, protocol: UDP}
            - {name: quic, containerPort: 9009, protocol: UDP}
            - {name: metrics, containerPort: 9464}
          # Equal requests and limits make the pod Guaranteed, and with whole CPUs
          # it can get cores of its own. The memory covers max_memory in the
          # start-up line, which grows with the CPUs, and the socket buffers.
          resources:
            requests: {cpu: 4, memory: 1664Mi}
            limits: {cpu: 4, memory: 1664Mi}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          # Patient, because HTTP yields to the packet threads, and a flood must
          # not get a working replica removed.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Keeps receiving until the balancer has stopped sending here.
            preStop:
              exec: {command: [sleep, "15"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/sigverifyd, readOnly: true}
      volumes:
        - name: settings
          projected:
            # 0440. Kubernetes hands the key over by its group, so the daemon warns
            # that it is not its owner's alone. Nobody else here has that group.
            defaultMode: 288
            sources:
              - configMap: {name: sigverifyd}
              - secret: {name: sigverifyd}
---
apiVersion: v1
kind: Service
metadata:
  name: sigverifyd
spec:
  type: LoadBalancer
  # Keeps the senders' addresses, by which the daemon shares its capacity.
  externalTrafficPolicy: Local
  # Keeps all of a sender's ports on one replica.
  sessionAffinity: ClientIP
  selector: {app.kubernetes.io/name: sigverifyd}
  ports:
    - {name: udp, port: 9000, targetPort: udp, protocol: UDP}
    - {name: quic, port: 9009, targetPort: quic, protocol: UDP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sigverifyd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sigverifyd}
