event:
  type: invoice.received
  data: {supplier: coffee-roasters, number: C-310, order: PO-1003, total: "965.00"}
answers: {total: refuse}
expect: {invoice: coffee-roasters/C-310, outcome: refused}
