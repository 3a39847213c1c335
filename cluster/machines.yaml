# A cluster of your own machines. Each needs SSH, rsync and the same python3, 3.11 or later, with venv.
# Fill in the capitals, and run from the checkout:
#
#   pip wheel --no-deps --wheel-dir dist .
#   ray up cluster/machines.yaml
cluster_name: fedsweep
provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS]
auth:
  ssh_user: USER
  ssh_private_key: ~/.ssh/KEY  # Ray copies it to the head, so make one for this cluster.
auth_mode: token

file_mounts:
  ~/fedsweep-wheel: dist
# Workers install the head's versions: Ray refuses a mix, and results would depend on the host.
cluster_synced_files: [~/fedsweep-versions.txt]

setup_commands:
  - test -d ~/fedsweep-env || python3 -m venv ~/fedsweep-env
  # `ray submit` calls a bare `python`.
  - grep -qs fedsweep-env ~/.bashrc || echo 'export PATH=~/fedsweep-env/bin:$PATH' >> ~/.bashrc
  - ~/fedsweep-env/bin/pip install --force-reinstall --no-deps ~/fedsweep-wheel/fedsweep-*.whl
head_setup_commands:
  - ~/fedsweep-env/bin/pip install ~/fedsweep-wheel/fedsweep-*.whl
  - ~/fedsweep-env/bin/pip freeze --exclude fedsweep > ~/fedsweep-versions.txt
worker_setup_commands:
  - ~/fedsweep-env/bin/pip install --requirement ~/fedsweep-versions.txt

# `ray stop` ends all of this user's Ray processes on the machine.
head_start_ray_commands:
  - ray stop
  # Autoscaler v2 starts no worker on own machines. A head that has opted out of usage statistics
  # still sends one report, so that goes nowhere.
  - >-
    RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
