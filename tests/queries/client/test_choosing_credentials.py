import pytest

import p2pmr


def test_a_local_pool_ignores_the_bundle_variable_and_no_other_pool_does(home, monkeypatch):
    monkeypatch.setenv("P2PMR_BUNDLE", "absent.toml")
    with p2pmr.LocalPool(1) as pool:
        for given in (pool.addresses, pool.addresses[0], pool.peers[0].address):
            with p2pmr.Client(given) as client:
                assert client.run("count").value == 1
        with pytest.raises(p2pmr.BadInput, match=r"absent\.toml"):
            p2pmr.Client([*pool.addresses, "127.0.0.1:1"])
