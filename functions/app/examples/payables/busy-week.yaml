trigger: thursday-note
memory:
  paper-mill/INV-2041: {order: PO-1001, total: "240.00", at: "2026-12-30T09:00:00+00:00", state: paid}
event: {type: schedule}
expect_text: 1 paid (240.00)
