# A sweep on Kubernetes, with the KubeRay operator. Set the image (see Dockerfile) and the bucket, then:
#
#   kubectl create secret generic lipo-credentials --from-env-file=credentials.env
#   kubectl apply -f cluster/rayjob.yaml
#
# credentials.env has the bucket's credentials, such as AWS_ACCESS_KEY_ID, and WANDB_API_KEY if you use W&B.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lipo-sweep
spec:
  # The pods are deleted when the job ends, so --out is a bucket. A retry continues from it.
  entrypoint: python -m lipo_rllib sweep /home/ray/tune_configs/pmr-circle.yaml --out s3://BUCKET/pmr-circle
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  runtimeEnvYAML: |
    env_vars:
      GOMP_SPINCOUNT: "2000"
      RAY_JOB_STOP_WAIT_TIME_S: "9"
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head runs the sweep's driver, and no trials
      template:
        spec:
          containers:
            - name: ray-head
              image: REGISTRY/lipo-rllib:0.2.0
              envFrom:
                - secretRef: {name: lipo-credentials}
              resources:
                requests: {cpu: "2", memory: 6Gi}
                limits: {cpu: "2", memory: 6Gi}
    workerGroupSpecs:
      - groupName: trials
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: REGISTRY/lipo-rllib:0.2.0
                envFrom:
                  - secretRef: {name: lipo-credentials}
                resources:
                  requests: {cpu: "8", memory: 16Gi}
                  limits: {cpu: "8", memory: 16Gi}
