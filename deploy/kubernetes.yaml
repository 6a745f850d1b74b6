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
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: worker
          image: nextcall-worker:0.3.0 # Yours, built from deploy/Dockerfile.
          args:
            - worker
            - --grace=20s
            - --max-memory=500M
            - --metrics=0.0.0.0:9464
            - --health=0.0.0.0:9465
          envFrom:
            - secretRef: { name: nextcall-temporal } # TEMPORAL_ADDRESS and any keys.
          ports:
            - { name: metrics, containerPort: 9464 }
            - { name: health, containerPort: 9465 }
          startupProbe:
            httpGet: &live { path: /live, port: health }
            periodSeconds: 2
            failureThreshold: 60
          # A rollout replaces no more pods until the new one is taking work.
          readinessProbe:
            httpGet: { path: /ready, port: health }
          # This does not ask Temporal, so an outage of the server restarts no pod.
          livenessProbe:
            httpGet: *live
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
