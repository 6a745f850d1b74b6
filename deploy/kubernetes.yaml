apiVersion: apps/v1
kind: Deployment
metadata:
  name: nextcall-worker
spec:
  replicas: 2
  # The probes pass before the job processes have started. This keeps a rollout from replacing good
  # pods with ones that exit because their lifespan fails. Raise it if yours takes longer to start.
  minReadySeconds: 30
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
          image: nextcall-worker:0.2.0 # Yours, built from deploy/Dockerfile.
          args: [worker, --grace, 20s, --max-memory, 500M, --metrics, "0.0.0.0:9464"]
          envFrom:
            - secretRef: { name: nextcall-temporal } # TEMPORAL_ADDRESS and any keys.
          ports:
            - { name: metrics, containerPort: 9464 }
          # These show only that the supervisor is alive. They do not ask Temporal, so an outage of
          # the server restarts no pod. The supervisor itself replaces a job process that hangs.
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
          # This covers the supervisor, one job process at --max-memory, and its replacement. If you
          # add a limit, leave room for up to 32 isolated processes too, each with a copy of your
          # app: after a crash, each run that was in progress gets one. Passing the limit may kill
          # the whole container, whereas --max-memory interrupts no run.
          resources:
            requests: { cpu: 250m, memory: 700Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
