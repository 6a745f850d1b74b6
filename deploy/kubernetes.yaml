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
      # --grace, and 40 s more to give runs back to their queues and close the lifespan.
      terminationGracePeriodSeconds: 60
      # The pod's own first process then reaps whatever a killed job process leaves behind.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: worker
          image: nextcall-worker:0.1.0 # Yours, built from deploy/Dockerfile.
          args: [worker, --grace, 20s, --max-memory, 500M, --metrics, "0.0.0.0:9464"]
          envFrom:
            - secretRef: { name: nextcall-temporal } # TEMPORAL_ADDRESS and any keys.
          ports:
            - { name: metrics, containerPort: 9464 }
          # These ask the worker and not Temporal, so that an outage of the server restarts no pod.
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
          # This covers the supervisor and one job process at --max-memory. If you add a limit, leave
          # room for isolated processes too: after a crash, each run that was in progress gets one.
          resources:
            requests: { cpu: 250m, memory: 700Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
