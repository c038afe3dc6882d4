import pytest

from tests.harness.configs import chain
from tests.harness.money import rows_of
from tests.harness.replies import error


@pytest.mark.parametrize("status", [600, 999])
def test_a_status_past_599_is_relayed_and_counted(serve, upstream, status):
    gateway = serve(chain(upstream(error(status))))
    assert gateway.chat().status_code == status

    (row,) = rows_of(gateway, status=status)
    assert (row["result"], row["error"]) == ("rejected", f"upstream_{status}")
    assert (
        f'fastproxy_responses_total{{status="{status}"}} 1\n' in gateway.admin.get("/metrics").text
    )
    quality = gateway.admin.get("/api/stats/quality", params={"model": row["model"]}).json()
    assert status in [cluster["status"] for cluster in quality["error_clusters"]]
