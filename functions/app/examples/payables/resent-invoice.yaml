description: The supplier sends a paid invoice again, spelled differently. It must not be paid twice.
earlier:
  - type: invoice.received
    data: {supplier: paper-mill, number: INV-2041, order: PO-1001, total: "240.00"}
event:
  type: invoice.received
  data: {supplier: Paper-Mill, number: inv-2041, order: PO-1001, total: 240}
expect_part: {outcome: seen before}
