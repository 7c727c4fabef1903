"""Give a run its tenant."""

from __future__ import annotations

from toolsdk._ledger.states import OPEN_APPROVAL
from toolsdk._ledger.transaction import Tx


def adopt(tx: Tx, run_id: str, tenant: str | None) -> str | None:
    """The run's tenant, which becomes `tenant` if it had none.

    Its earlier effects stay without one, so that their keys go on stopping every tenant.
    """
    run = tx.run(run_id)
    if run.tenant is None and tenant is not None:
        tx.write("UPDATE toolsdk_runs SET tenant = ? WHERE id = ?", (tenant, run_id))
        run.tenant = tenant
        for item in tx.items_in(OPEN_APPROVAL, run_id) if run.events else ():
            item.tenant = tenant
            tx.save_item(item)
    return run.tenant
