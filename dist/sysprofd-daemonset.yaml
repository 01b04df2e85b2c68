# Runs sysprofd on every node. doc/services.md shows how to build the image. Replace the image's
# name with that of your copy, and apply this file in a namespace that admits privileged pods.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sysprofd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sysprofd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sysprofd
    spec:
      # The daemon reaches all binaries and container metadata through /proc.
      hostPID: true
      # The pod then has the node's host name, which the store records.
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
      containers:
        - name: sysprofd
          image: sysprofd:0.2
          command: [sysprofd, --foreground]
          securityContext:
            privileged: true
          readinessProbe:
            exec:
              command: [sysprofd, --status]
            periodSeconds: 60
            timeoutSeconds: 20
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          volumeMounts:
            - name: store
              mountPath: /var/lib/sysprofd
      volumes:
        - name: store
          hostPath:
            path: /var/lib/sysprofd
            type: DirectoryOrCreate
