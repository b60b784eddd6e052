apiVersion: v1
kind: Service
metadata:
  name: p2pmr
spec:
  clusterIP: None
  # A peer is ready only once it has joined, so the first ones must find each other before that.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: p2pmr, app.kubernetes.io/component: peer}
  ports:
    - {name: grpc, port: 7470}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: p2pmr-peer
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: p2pmr, app.kubernetes.io/component: peer}
  updateStrategy:
    # No surge: a node's old and new pod would have one name and one home.
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: p2pmr, app.kubernetes.io/component: peer}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A peer takes up to 11 s to leave.
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet makes a hostPath for root, and fsGroup does not apply to it.
        - name: own-home
          image: p2pmr
          command: [chown, "10001:10001", /var/lib/p2pmr]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/p2pmr}
      containers:
        - name: peer
          image: p2pmr
          args:
            - peer
            - --bundle=/etc/p2pmr/bundle.toml
            - --join=p2pmr:7470
            - --listen=0.0.0.0:7470
            - --advertise=$(POD_IP):7470
            - --metrics=0.0.0.0:9470
            - --data-dir=/var/log
            # A node that reboots is missing from answers until it is back, and one that is deleted, for this
            # long. Where an autoscaler removes nodes all day, add --ephemeral.
            - --forget-after=3600
          env:
            - name: P2PMR_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: metrics, containerPort: 9470}
          # The kubelet's gRPC probe has no certificate, so both probes use the metrics.
          readinessProbe:
            exec: {command: [p2pmr-ready]}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          # No limit on CPU: a throttled peer answers late, and is taken for dead.
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath, so that a new bundle reaches the running peer.
            - {name: bundle, mountPath: /etc/p2pmr, readOnly: true}
            - {name: home, mountPath: /var/lib/p2pmr}
            - {name: logs, mountPath: /var/log, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: bundle
          secret: {secretName: p2pmr-bundle, defaultMode: 0440}
        # Revocations, renewed certificates and installed tasks must outlive the pod.
        - name: home
          hostPath: {path: /var/lib/p2pmr-daemonset, type: DirectoryOrCreate}
        - name: logs
          hostPath: {path: /var/log, type: Directory}
        - name: tmp
          emptyDir: {}
