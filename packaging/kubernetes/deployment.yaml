apiVersion: apps/v1
kind: Deployment
metadata:
  name: moontail
spec:
  replicas: 2
  # Only the leader is ready, so that the service sends it every request. An update therefore must not
  # wait for a new pod to be ready before it stops the old leader, and it has no deadline.
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 100%}
  progressDeadlineSeconds: 2147483647
  selector:
    matchLabels: {app: moontail}
  template:
    metadata:
      labels: {app: moontail}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: moontail}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: moontail
          image: moontail
          envFrom:
            - secretRef: {name: moontail}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /livez, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: manifest, mountPath: /etc/moontail, readOnly: true}
            - {name: scratch, mountPath: /var/lib/moontail}
      volumes:
        - name: manifest
          configMap: {name: moontail}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: moontail
spec:
  selector: {app: moontail}
  ports:
    - {name: http, port: 8080, targetPort: http}
