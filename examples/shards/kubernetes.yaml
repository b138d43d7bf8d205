# A wheel built by an indexed Job of four pods, and put together by a second Job.
#
# The image holds the sources in /src, the toolchain, ccache and ramjob. The claim must be ReadWriteMany.
# Kubernetes tells a pod its index but not the count, so `auto/4` repeats `completions`.
#
#   kubectl apply -f kubernetes.yaml -l step=shard
#   kubectl wait --for=condition=complete --timeout=6h job/wheel-shards
#   kubectl apply -f kubernetes.yaml -l step=assemble
apiVersion: batch/v1
kind: Job
metadata:
  name: wheel-shards
  labels: { step: shard }
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: build
          image: wheel-builder
          workingDir: /src
          command: [sh, -c]
          args:
            - ramjob run --shard auto/4 --shard-dir /shared/out -- pip wheel --no-deps -w dist .
          resources:
            limits: { cpu: "8", memory: 32Gi }
          volumeMounts:
            - { name: shared, mountPath: /shared }
      volumes:
        - name: shared
          persistentVolumeClaim: { claimName: wheel-build }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: wheel-assemble
  labels: { step: assemble }
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: build
          image: wheel-builder
          workingDir: /src
          command: [sh, -c]
          args:
            - ramjob run --assemble --shard-dir /shared/out -- pip wheel --no-deps -w /shared/dist .
          resources:
            limits: { cpu: "4", memory: 16Gi }
          volumeMounts:
            - { name: shared, mountPath: /shared }
      volumes:
        - name: shared
          persistentVolumeClaim: { claimName: wheel-build }
