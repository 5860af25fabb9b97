# A patch that adds `prefill-trace serve` to a Deployment, StatefulSet, DaemonSet or Job whose engine is traced with
# `prefill-trace env configs/launch/vllm-trace.env --format kubernetes`, or with sglang-trace.env.
#
#   kubectl create secret generic prefill-trace-token --from-literal=token="$(openssl rand -hex 32)"
#   kubectl patch deployment llm --patch-file sidecar.yaml
spec:
  template:
    spec:
      # An init container that always restarts is a sidecar. It starts before the engine and is stopped after it, so
      # it sees the engine's last moments. It has no probes, which could hold up the engine or take it out of service.
      initContainers:
        - name: prefill-trace
          restartPolicy: Always
          # Replace this with any image that has the prefill-trace package.
          image: prefill-trace:0.1.0
          # Pods on one node share its folders, so their sidecars take turns. One that exited would hold up its engine.
          command: [flock, --no-fork, /var/tmp/prefill-kept/.turn, prefill-trace, serve]
          args:
            - /var/tmp/prefill-traces
            - --listen=0.0.0.0:9810
            - --token-file=/etc/prefill-trace/token
            - --keep-dir=/var/tmp/prefill-kept
            - --keep-incidents
          env:
            - name: PREFILL_TRACE_KEY
              valueFrom:
                secretKeyRef: {name: prefill-trace, key: PREFILL_TRACE_KEY, optional: true}
          ports:
            - {name: prefill-trace, containerPort: 9810}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            # A report on a whole trace takes far more than following does.
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: prefill-trace-disk, subPath: prefill-traces, mountPath: /var/tmp/prefill-traces, readOnly: true}
            - {name: prefill-trace-disk, subPath: prefill-kept, mountPath: /var/tmp/prefill-kept}
            # The flight rings, at the path that the engine gives them.
            - {name: prefill-trace-memory, subPath: prefill-trace, mountPath: /dev/shm/prefill-trace, readOnly: true}
            - {name: prefill-trace-token, mountPath: /etc/prefill-trace, readOnly: true}
      volumes:
        - {name: prefill-trace-disk, hostPath: {path: /var/tmp, type: Directory}}
        - {name: prefill-trace-memory, hostPath: {path: /dev/shm, type: Directory}}
        - {name: prefill-trace-token, secret: {secretName: prefill-trace-token}}
