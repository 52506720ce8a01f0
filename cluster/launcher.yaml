# An autoscaling cluster on AWS. Set the image (see Dockerfile) and the two instance profiles, then:
#
#   pip install boto3
#   ray up cluster/launcher.yaml           # copies ~/.ray/auth_token to the nodes, creating it if necessary
#   ray dashboard cluster/launcher.yaml    # keep it open: `ray job submit` goes through this tunnel
#   ray down cluster/launcher.yaml         # deletes the disks, and so every run that is not in a bucket
cluster_name: lipo
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/lipo-rllib:0.2.0
  container_name: lipo
  run_options:
    - --ulimit nofile=65536:65536

# The image has everything. Ray's default commands would install packages on each node.
setup_commands: []
head_setup_commands: []

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: c7a.2xlarge
      # Its role needs EC2, the bucket, and iam:PassRole for the workers' role.
      IamInstanceProfile: {Name: HEAD_PROFILE}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150}
  worker:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: c7a.4xlarge
      # Its role needs the bucket. Ray gives workers no profile by default.
      IamInstanceProfile: {Name: WORKER_PROFILE}
      InstanceMarketOptions: {MarketType: spot}  # a lost node's work moves to the other nodes
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150}

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --object-manager-port=8076 --autoscaling-config=~/ray_bootstrap_config.yaml
    --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
