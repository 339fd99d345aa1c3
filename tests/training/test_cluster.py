"""When and how `connect` joins a cluster. JAX's initialisation is a mock, because its detection uses the network."""

import os
from unittest import mock

import jax
import pytest

from drnn_jax import InputError, Job
from drnn_jax.training import cluster

SLURM = {"SLURM_STEP_NUM_TASKS": "4"}
OPEN_MPI = {"OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://127.0.0.1:34911", "OMPI_COMM_WORLD_SIZE": "2"}
KUBERNETES = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "JOB_COMPLETION_INDEX": "0"}
TPU_POD = {"TPU_WORKER_HOSTNAMES": "host0,host1", "TPU_SKIP_MDS_QUERY": "1"}
# JAX raises the first if it recognises no cluster, and the second if it cannot reach the metadata server.
NOT_FOUND = [ValueError("coordinator_address should be defined."), ConnectionError("Name or service not known")]


def connect(environment, *, tpu=False, started=False, error=None, **options):
    """Return the calls that `connect` makes to `jax.distributed.initialize`."""
    with (
        mock.patch.object(jax.distributed, "initialize", autospec=True, side_effect=error) as initialize,
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.multiple(cluster, _has_tpu=lambda: tpu, backend_started=lambda: started, meet=mock.Mock()),
    ):
        cluster.connect(Job(**options))
    return initialize.call_args_list


@pytest.mark.parametrize("environment", [{}, {"SLURM_STEP_NUM_TASKS": "1"}, OPEN_MPI, KUBERNETES])
def test_by_default_a_process_outside_a_slurm_step_or_a_tpu_pod_trains_alone(environment):
    assert connect(environment) == []


@pytest.mark.parametrize(
    ("environment", "options", "method"),
    [
        (SLURM, {}, None),
        (TPU_POD, {"tpu": True}, None),
        ({"MEGASCALE_NUM_SLICES": "2", "TPU_SKIP_MDS_QUERY": "1"}, {"tpu": True}, None),
        ({}, {"tpu": True}, None),
        (OPEN_MPI, {"cluster": "detect"}, None),
        (KUBERNETES, {"cluster": "detect"}, None),
        ({}, {"cluster": "mpi4py"}, "mpi4py"),
    ],
)
def test_a_cluster_is_joined_by_detection(environment, options, method):
    assert connect(environment, **options) == [mock.call(cluster_detection_method=method)]


def test_independent_tasks_can_opt_out():
    assert connect(SLURM, cluster="none") == connect(TPU_POD, tpu=True, cluster="none") == []


@pytest.mark.parametrize("error", NOT_FOUND)
def test_a_single_tpu_host_outside_google_cloud_trains_alone(error):
    assert len(connect({}, tpu=True, error=error)) == 1
    assert connect({"TPU_WORKER_HOSTNAMES": "localhost", "TPU_SKIP_MDS_QUERY": "1"}, tpu=True, error=error) == []


@pytest.mark.parametrize("error", NOT_FOUND)
@pytest.mark.parametrize(
    ("environment", "options"), [(SLURM, {}), (TPU_POD, {"tpu": True}), ({}, {"cluster": "detect"})]
)
def test_a_job_that_is_known_to_have_other_processes_never_trains_alone(environment, options, error):
    with pytest.raises(InputError, match=r"could not find .* Give `coordinator`"):
        connect(environment, error=error, **options)


def test_after_jax_has_started_one_tpu_host_trains_but_a_cluster_cannot_be_joined():
    assert connect({}, tpu=True, started=True) == []
    with pytest.raises(InputError, match="already started"):
        connect(SLURM, started=True)


def test_a_coordinator_switches_detection_off_and_listens_only_on_loopback_if_it_is_local():
    options = {"coordinator": "localhost:1234", "processes": 2, "process": 1}
    expected = mock.call(
        "localhost:1234", 2, 1, cluster_detection_method="deactivate", coordinator_bind_address="127.0.0.1:1234"
    )
    assert connect(SLURM, **options) == [expected]
    with pytest.raises(InputError, match="Give only one"):
        Job(cluster="none", **options)


@pytest.mark.parametrize("options", [{"coordinator": "localhost:1234", "processes": 2, "process": 1}, {}])
def test_a_failure_inside_jax_gets_a_message(options):
    with pytest.raises(InputError, match="DEADLINE_EXCEEDED"):
        connect(SLURM, error=RuntimeError("DEADLINE_EXCEEDED"), **options)


@pytest.mark.parametrize("address", ["host0", "host0:", ":1234", "host0:http", "host0:70000", "http://host0:1234"])
def test_a_coordinator_without_a_host_and_a_port_is_refused(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        Job(coordinator=address, processes=2, process=0)
