"""Kubernetes clusters, against a mock and against the operator's own code and schema. No Kubernetes is involved.

uv run --with dask-kubernetes pytest tests/workflows/cluster/test_kubernetes.py
"""

import inspect
import json
import re
import sys
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import yaml

from highband.workflows.cluster import kubernetes
from highband.workflows.cluster.config import KUBE_CLUSTER, ClusterSettings
from highband.workflows.cluster.launch import start_cluster

DOCS_PATH = Path(__file__).parents[3] / "docs" / "clusters.md"
SCHEMA_TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


def make_cluster_spec(name, image="image", n_workers=None, worker_command=None):
    """Return the parts of the operator's default resource that highband edits."""
    scheduler = {
        "spec": {"containers": [{"args": ["dask-scheduler"]}]},
        "service": {"selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"}},
    }
    return {"metadata": {"name": name}, "spec": {"scheduler": scheduler}}


@pytest.fixture
def start_mock_cluster(monkeypatch):
    """A function that starts a mock `KubeCluster` with the given arguments, and returns the cluster's name."""
    package = MagicMock()
    monkeypatch.setitem(sys.modules, "dask_kubernetes", package)
    monkeypatch.setitem(sys.modules, "dask_kubernetes.operator", package.operator)
    monkeypatch.setattr("pkgutil.resolve_name", {KUBE_CLUSTER: package.KubeCluster}.get)
    monkeypatch.setitem(vars(kubernetes), "make_cluster_spec", make_cluster_spec)

    def start(arguments):
        with start_cluster(ClusterSettings(class_name=KUBE_CLUSTER, arguments=arguments), None, None):
            resource = package.KubeCluster.call_args.kwargs["custom_cluster_spec"]
        name = resource["metadata"]["name"]
        assert resource["spec"]["scheduler"]["service"]["selector"]["dask.org/cluster-name"] == name
        return name

    return start


@pytest.mark.parametrize(
    ("arguments", "expected_prefix"),
    [
        ({"image": "image"}, "highband"),
        ({"image": "image", "name": "speech"}, "speech"),
        ({"image": "image", "name": "speech-{uuid}"}, "speech-[0-9a-f]{8}"),
        ({"image": "image", "name": "a" * 53}, "a{44}"),
        ({"custom_cluster_spec": make_cluster_spec("custom")}, "custom"),
        ({"custom_cluster_spec": "resource.json"}, "custom"),
    ],
)
def test_each_cluster_has_unique_name(start_mock_cluster, cluster_file, arguments, expected_prefix):
    cluster_file.with_name("resource.json").write_text(json.dumps(make_cluster_spec("custom")))
    first_name, second_name = start_mock_cluster(arguments), start_mock_cluster(arguments)
    assert first_name != second_name
    assert re.fullmatch(expected_prefix + "-[0-9a-f]{8}", second_name)


def test_persistent_cluster_keeps_its_name(start_mock_cluster):
    assert start_mock_cluster({"image": "image", "name": "shared", "shutdown_on_close": False}) == "shared"


@pytest.fixture(scope="module")
def operator():
    return pytest.importorskip("dask_kubernetes.operator")


@pytest.fixture(scope="module")
def example_arguments(operator):
    examples = re.findall(r"(?s)```yaml\n(.*?)```", DOCS_PATH.read_text())
    (example,) = [text for text in examples if "KubeCluster" in text]
    return kubernetes.build_cluster_arguments(yaml.safe_load(example)["arguments"])


def validate_value(value, schema, path):
    """Assert that `value` matches `schema`. Kubernetes drops a null, and any field that the schema does not list."""
    if value is None or schema.get("x-kubernetes-int-or-string"):
        return
    assert isinstance(value, SCHEMA_TYPES[schema["type"]]), path
    if isinstance(value, list):
        for item in value:
            validate_value(item, schema["items"], path)
    elif isinstance(value, dict):
        assert set(schema.get("required", [])) <= value.keys(), path
        for key, item in value.items():
            validate_value(item, schema.get("additionalProperties") or schema["properties"][key], f"{path}.{key}")


def test_operator_accepts_example_arguments(operator, example_arguments):
    assert example_arguments.keys() <= inspect.signature(operator.KubeCluster).parameters.keys()


def test_resource_matches_operator_schema(operator, example_arguments):
    definition = files(operator) / "deployment/helm/dask-kubernetes-operator/crds/daskcluster.yaml"
    (version,) = yaml.load(definition.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    validate_value(example_arguments["custom_cluster_spec"]["spec"], schema, "spec")


@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_dask_parses_pod_command(example_arguments, role):
    (container,) = example_arguments["custom_cluster_spec"]["spec"][role]["spec"]["containers"]
    program, name, *options = container["args"]
    assert (program, name) == ("dask", role)
    (command,) = entry_points(group="dask_cli", name=name)
    assert not command.load().make_context(name, options).params["preload_argv"]
