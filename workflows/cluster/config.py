"""The schema of a cluster file, and the Dask cluster classes that it may name."""

import os
import posixpath
import re
from typing import Any, NamedTuple

import msgspec

from highband.pipeline.errors import HighbandError
from highband.pipeline.settings import NonNegativeInt, PositiveInt, Settings
from highband.storage import config, paths

DEFAULT_CLUSTER_FILE = "cluster.yaml"
MAX_PORT = 65535
LOCAL_CLUSTER = "distributed.LocalCluster"
SSH_CLUSTER = "distributed.SSHCluster"
KUBE_CLUSTER = "dask_kubernetes.operator.KubeCluster"

# An allowlist: a cluster file cannot make highband import or call anything else.
CLUSTER_CLASSES = (
    LOCAL_CLUSTER,
    SSH_CLUSTER,
    "dask_jobqueue.HTCondorCluster",
    "dask_jobqueue.LSFCluster",
    "dask_jobqueue.MoabCluster",
    "dask_jobqueue.OARCluster",
    "dask_jobqueue.PBSCluster",
    "dask_jobqueue.SGECluster",
    "dask_jobqueue.SLURMCluster",
    "dask_jobqueue.local.LocalCluster",
    KUBE_CLUSTER,
    "dask_cloudprovider.aws.EC2Cluster",
    "dask_cloudprovider.aws.ECSCluster",
    "dask_cloudprovider.aws.FargateCluster",
    "dask_cloudprovider.azure.AzureVMCluster",
    "dask_cloudprovider.gcp.GCPCluster",
    "dask_gateway.GatewayCluster",
    "dask_yarn.YarnCluster",
    "coiled.Cluster",
)


class TlsConfig(Settings, frozen=True):
    """Paths of a cluster's certificate files, relative to the cluster file. `cert` may also contain the key."""

    ca_file: str
    cert: str
    key: str | None = None


class AdaptiveConfig(Settings, frozen=True):
    """Bounds on the worker count of a cluster that scales with its load."""

    maximum: PositiveInt
    minimum: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if self.minimum > self.maximum:
            raise ValueError(f"`minimum` must not exceed `maximum` ({self.maximum}), got {self.minimum}")


class ClusterSettings(Settings, frozen=True):
    """An external scheduler's `address` or `scheduler_file`, or a cluster `class`. The default is a local cluster."""

    address: str | None = None
    scheduler_file: str | None = None
    class_name: str | None = msgspec.field(default=None, name="class")
    arguments: dict[str, Any] = msgspec.field(default_factory=dict)
    workers: PositiveInt | None = None
    adapt: AdaptiveConfig | None = None
    tls: TlsConfig | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.address, self.scheduler_file, self.class_name)) > 1:
            raise ValueError("give only one of `address`, `scheduler_file` and `class`")
        if "" in (self.address, self.scheduler_file):
            raise ValueError("`address` and `scheduler_file` must not be empty")
        if (port := re.search(r":(\d+)$", self.address or "")) and int(port[1]) > MAX_PORT:
            raise ValueError(f"the port of `address` must be at most {MAX_PORT}, got {port[1]}")
        if self.class_name is not None:
            _resolve_class_name(self.class_name)

    @property
    def is_external(self) -> bool:
        """Whether the scheduler is external: it is already running, and outlives the command."""
        return bool(self.address or self.scheduler_file)

    @property
    def cluster_class(self) -> str:
        """The member of `CLUSTER_CLASSES` to start, unless the scheduler is external."""
        return _resolve_class_name(self.class_name or LOCAL_CLUSTER)


class ClusterConfig(NamedTuple):
    """A cluster's settings, and the URL of the cluster file that they were read from, if any."""

    settings: ClusterSettings
    file: str | None = None

    def resolve_path(self, path: str) -> str:
        """Return the absolute form of `path`, which is relative to the cluster file's directory."""
        return paths.make_absolute(path, posixpath.dirname(self.file or "") or ".")


def load_cluster_config(cluster: paths.Location) -> ClusterConfig:
    """Return the configuration for `cluster`, which is a scheduler's address or the location of a cluster file."""
    location = os.fspath(cluster)
    if re.fullmatch(r"(tcp|tls)://.+|.+:\d+", location) and not os.path.isfile(location):
        return ClusterConfig(config.validate_settings({"address": location}, ClusterSettings, location))
    url = paths.make_absolute(location)
    if paths.is_local(url) and not os.path.isfile(url):
        raise HighbandError(f"{url}: is not a file: give a cluster file, or an address such as 127.0.0.1:8786")
    return ClusterConfig(config.validate_settings(config.read_yaml(url, default={}), ClusterSettings, url), url)


def _resolve_class_name(class_name: str) -> str:
    """Return the member of `CLUSTER_CLASSES` with the package and class of `class_name`, ignoring submodules."""
    for allowed_name in CLUSTER_CLASSES:
        if _parse_package_and_class(allowed_name) == _parse_package_and_class(class_name):
            return allowed_name
    raise ValueError(
        f"`{class_name}` is not a Dask cluster class: {config.suggest_choice(class_name, CLUSTER_CLASSES)}"
    )


def _parse_package_and_class(class_name: str) -> tuple[str, str]:
    components = re.split(r"[.:]", re.sub(r"^dask\.(?=distributed)", "", class_name))
    return components[0], components[-1]
