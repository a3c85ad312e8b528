"""The metrics endpoint in a build without libmicrohttpd."""

from harness.metrics import Endpoint


def test_asking_for_metrics_fails_with_the_cause_and_the_remedies(rig):
    config = Endpoint().config
    at_start = rig.run(*rig.daemon(config, start=False).argv, status=1).err
    at_reload = rig.daemon().reload(config)
    assert "not reloaded" in at_reload
    for said in (at_start, at_reload):
        for words in ("built without libmicrohttpd", "libmicrohttpd-dev", "metrics = no"):
            assert words in said
