apiVersion: apps/v1
kind: Deployment
metadata:
  name: nextcall-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: nextcall-worker }
  template:
    metadata:
      labels: { app: nextcall-worker }
    spec:
      # --grace, and then time to hand runs back and close the lifespan.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: worker
          image: nextcall-worker:0.1.0 # Yours, built from deploy/Dockerfile.
          args: [worker, --grace, 20s, --metrics, "0.0.0.0:9464"]
          envFrom:
            - secretRef: { name: nextcall-temporal } # TEMPORAL_ADDRESS and any keys.
          ports:
            - { name: metrics, containerPort: 9464 }
          # These ask the process, not Temporal: an outage of the server must not restart workers.
          startupProbe:
            httpGet: &metrics { path: /metrics, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: *metrics
          livenessProbe:
            httpGet: *metrics
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 300Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
