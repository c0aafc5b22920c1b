from orders import orders, reservations

pytest_plugins = ["catchflow.testing"]
REAL = dict.fromkeys(("amount", "reserved", "released", "charged"), "real")


def test_a_declined_card_releases_the_items(run_flow):
    outcome = run_flow(orders, input={"lines": [{"item": "urn", "price": 900}]}, mocks=REAL)
    assert outcome.record["error"]["code"] == "declined"
    assert len(outcome.calls("released")) == 1 and not reservations


def test_a_warehouse_that_is_away_is_asked_again(run_flow):
    mocks = REAL | {"reserved": ["connection_failed", "timeout", {"output": "R-1"}]}
    run_flow(orders, mocks=mocks, expect={"output": "Charged 12.00", "waits": ["1s", "1m"]})
