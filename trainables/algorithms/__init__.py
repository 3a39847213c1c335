"""The algorithms. Each is its difference from `LocalSGD`; none has a round loop of its own."""

from .fedprox import FedProx
from .ld_sgd import LDSGD
from .local_power import LocalPower
from .local_sgd import LocalSGD
from .minibatch_sgd import MinibatchSGD
from .scaffold import Scaffold
from .server_adam import ServerAdam
from .server_momentum import ServerMomentum, ServerNesterov

ALGORITHMS: dict[str, type[LocalSGD]] = {
    "local_sgd": LocalSGD,
    "fedavg": LocalSGD,
    "minibatch_sgd": MinibatchSGD,
    "fedprox": FedProx,
    "scaffold": Scaffold,
    "server_momentum": ServerMomentum,
    "server_nesterov": ServerNesterov,
    "server_adam": ServerAdam,
    "ld_sgd": LDSGD,
    "local_power": LocalPower,
}
