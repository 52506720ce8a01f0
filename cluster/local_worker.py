"""The worker node of local.sh. `ray start` cannot run one on loopback, so this uses Ray's `Node`."""

import argparse
import time

from ray._private.node import Node
from ray._private.parameter import RayParams

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--temp-dir", required=True)
parser.add_argument("--num-cpus", required=True, type=int)
parser.add_argument("--gcs-address", required=True)
parameters = RayParams(
    **vars(parser.parse_args()),
    node_ip_address="127.0.0.1",
    node_manager_port=0,
    dashboard_agent_listen_port=0,
)
node = Node(parameters)  # it kills its processes on SIGTERM and at exit
print("Ray runtime started", flush=True)
while not node.dead_processes():
    time.sleep(1)
