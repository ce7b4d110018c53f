apiVersion: apps/v1
kind: Deployment
metadata:
  name: ebbgate
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: ebbgate}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # Keeps an old pod running until the load balancer has registered the new one.
  minReadySeconds: 20
  template:
    metadata:
      labels: {app.kubernetes.io/name: ebbgate}
    spec:
      serviceAccountName: ebbgate
      # shutdown.timeout plus 10 s to abort the remaining requests and flush the logs.
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false # a Service named ebbgate would fill the environment with EBBGATE_*
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: ebbgate}
      containers:
        - name: ebbgate
          image: ebbgate:dev # build it with packaging/Dockerfile, and push it where the nodes can pull it
          ports:
            - {name: http, containerPort: 8080}
            - {name: monitor, containerPort: 9902}
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /livez, port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/ebbgate, readOnly: true}
            - {name: state, mountPath: /var/lib/ebbgate}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: ebbgate}}
        - {name: state, emptyDir: {}} # survives a container restart, but not deletion of the pod
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: ebbgate
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local # preserves client IP addresses
  selector: {app.kubernetes.io/name: ebbgate}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ebbgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ebbgate}
