"""The metrics endpoint in a build without libmicrohttpd."""

from harness.metrics import Endpoint


def test_asking_for_metrics_gives_the_cause_and_the_remedies(rig):
    config = Endpoint().config
    at_start = rig.daemon(config).process.err
    at_reload = rig.daemon().reload(config)
    assert "not reloaded" in at_reload
    for said in (at_start, at_reload):
        for words in ("built without libmicrohttpd", "libmicrohttpd-dev", "metrics = no"):
            assert words in said
