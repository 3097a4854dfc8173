"""Runs in gs://, through the real gcsfs and TensorStore, against a bucket on loopback."""

import threading

import numpy as np
import pytest
from etils.epath import backend
from orbax.checkpoint._src.path import gcs_utils

from hindsight_jax.errors import UserError
from hindsight_jax.storage import locks
from hindsight_jax.storage.files import replace_bytes, run_path
from hindsight_jax.storage.stored import open_model
from tests.storage.bucket import Bucket
from tests.support import train
from tests.training.support import (
    Killed,
    arrays_of,
    events_of,
    kill,
    logged,
    shared_traces,
    steps_of,
    when_logging,
)


@pytest.fixture(scope="module")
def bucket():
    """Each client gets the address and a stand-in for credentials, so none looks for real ones."""
    with Bucket() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GCSFS_NO_TELEMETRY", "1")  # it would ask the metadata server
        patch.setenv("TENSORSTORE_GCS_HTTP_URL", server.url)
        patch.setenv("GOOGLE_AUTH_TOKEN_FOR_TESTING", "anonymous")
        patch.setattr("google.auth.default", lambda *_, **__: pytest.fail("sought credentials"))
        # Orbax would ask Google's control service what kind of bucket this is.
        patch.setattr(gcs_utils, "is_hierarchical_namespace_enabled", lambda _: False)
        patch.setattr(gcs_utils, "is_zonal_bucket", lambda _: False)
        patch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
        from gcsfs.core import GCSFileSystem

        files = GCSFileSystem(
            token="anon", endpoint_url=server.url, finalize_on_close=True, skip_instance_cache=True
        )
        patch.setattr(backend.fsspec_backend, "_get_filesystem", lambda _: files)
        patch.setattr(locks, "HEARTBEAT_SECONDS", 0.2)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@shared_traces()
def test_a_killed_run_goes_on_bit_for_bit(bucket, photos, pretrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = "gs://bucket/runs/pre"
    changes = {"checkpoint__every": 3, "profile__start": 7, "profile__steps": 1}
    with when_logging(5, kill), pytest.raises(Killed):
        train("pretrain", photos, run, **changes)
    # What a harder death leaves: its lease, and a save without its commit.
    bucket.put("runs/pre/.lease", b"a dead trainer")
    for name, (content, _) in list(bucket.objects.items()):
        if "/checkpoints/3/" in name and "commit_success" not in name:
            bucket.put(name.replace("/3/", "/6/"), content)
    assert steps_of(run) == [3]

    train("pretrain", photos, run, **changes)
    assert logged(run) == logged(pretrained)
    np.testing.assert_equal(arrays_of(run), arrays_of(pretrained))
    assert steps_of(run) == [6, 8]
    assert not [name for name in bucket.objects if "/checkpoints/3/" in name or ".lease" in name]
    assert open_model(run).description.step == 8
    assert max(event.step for event in events_of(run)) == 8
    assert any(name.endswith(".xplane.pb") for name in bucket.objects)
    assert list(tmp_path.iterdir()) == []


def test_what_another_host_writes_is_seen(bucket):
    bucket.put("seen/first", b"1")
    run = run_path("gs://bucket/seen")
    assert [path.name for path in run.iterdir()] == ["first"]
    bucket.put("seen/second", b"2")
    assert (run / "second").exists()


def test_a_file_of_several_chunks_arrives_whole(bucket):
    content = np.random.default_rng(0).bytes(6 << 20)
    replace_bytes(run_path("gs://bucket/large") / "trace", content)
    assert bucket.objects["large/trace"][0] == content


def test_a_live_lease_refuses_a_second_trainer(bucket):
    run = run_path("gs://bucket/leased")
    with locks.exclusive(run):  # noqa: SIM117
        with pytest.raises(UserError, match="another trainer"), locks.exclusive(run):
            pass
    with locks.exclusive(run):
        assert "leased/.lease" in bucket.objects


def test_other_stores_are_refused():
    with pytest.raises(UserError, match="on a disk or in gs://"):
        run_path("s3://bucket/run")
