"""Whether a call may go ahead: guards, rules, preview, cost and approval."""
