# A head without a GPU, and up to 20 GPUs that start when a sweep needs them and end when idle.
# Fill in IMAGE_ID with an Ubuntu 24.04 image that has the NVIDIA driver, and run from the checkout:
#
#   pip install boto3
#   pip wheel --no-deps --wheel-dir dist .
#   ray up cluster/aws.yaml
#
# Ray's security group admits SSH from outside and nothing else. The dashboards go through SSH.
cluster_name: fedsweep
provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a  # One zone, since the actors exchange a model every round.
auth:
  ssh_user: ubuntu
auth_mode: token

max_workers: 5
idle_timeout_minutes: 5
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It keeps the results and runs the drivers, and trains nothing.
    node_config:
      InstanceType: m5.2xlarge
      ImageId: &image IMAGE_ID
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 500}}
  gpus:
    min_workers: 0
    max_workers: 5
    resources: {CPU: 48, GPU: 4, memory: 128_000_000_000}  # Sweeps are planned from these.
    node_config:
      InstanceType: g5.12xlarge
      ImageId: *image
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}

file_mounts:
  ~/fedsweep-wheel: dist
  ~/gpu-per-node.yaml: cluster/gpu-per-node.yaml
# Workers install the head's versions: Ray refuses a mix, and results would depend on the host.
cluster_synced_files: [~/fedsweep-versions.txt]

setup_commands:
  - cloud-init status --wait; sudo apt-get update && sudo apt-get install --yes python3-venv tmux
  - test -d ~/fedsweep-env || python3 -m venv ~/fedsweep-env
  # `ray submit` calls a bare `python`.
  - grep -qs fedsweep-env ~/.bashrc || echo 'export PATH=~/fedsweep-env/bin:$PATH' >> ~/.bashrc
  - ~/fedsweep-env/bin/pip install --force-reinstall --no-deps ~/fedsweep-wheel/fedsweep-*.whl
head_setup_commands:
  - ~/fedsweep-env/bin/pip install ~/fedsweep-wheel/fedsweep-*.whl boto3
  - ~/fedsweep-env/bin/pip freeze --exclude fedsweep > ~/fedsweep-versions.txt
worker_setup_commands:
  - ~/fedsweep-env/bin/pip install --requirement ~/fedsweep-versions.txt

head_start_ray_commands:
  - ray stop
  # Sweeps are tested with autoscaler v1. A head that has opted out of usage statistics
  # still sends one report, so that goes nowhere.
  - >-
    ulimit -n 65536; RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
