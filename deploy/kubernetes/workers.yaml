apiVersion: apps/v1
kind: Deployment
metadata:
  name: p2pmr-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: p2pmr, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: p2pmr, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # On SIGTERM a worker hands its task back at once, however long the task is.
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        # No probes: it serves nothing, others take a silent worker's task, and it exits if it loses the store.
        - name: worker
          image: p2pmr
          args: [worker]
          env:
            # By its key, so that the pod does not start without it and wait on a store of its own.
            - name: P2PMR_STORE
              valueFrom: {secretKeyRef: {name: p2pmr-store, key: P2PMR_STORE}}
          envFrom:
            - secretRef: {name: p2pmr-store}
          # One task, with the default --memory of 512MiB and room for the job's own data.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/p2pmr}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: home
          emptyDir: {}
        - name: tmp
          emptyDir: {}
