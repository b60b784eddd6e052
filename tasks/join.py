"""Join orders to customers, both CSV with a `customer` column. Each order gains its customer's name.

p2pmr job run tasks/join.py -i customers.csv -i orders.csv -o joined --format jsonl
"""

import p2pmr


class Join(p2pmr.Job):
    input_format = "csv"

    def mapper(self, key, row):
        yield row["customer"], row

    def order_by(self, customer, row):
        # The customer's own row comes first, so no order has to wait in memory.
        return "order" in row

    def reducer(self, customer, rows):
        name = None
        for row in rows:
            if "order" not in row:
                name = row["name"]
            elif name is None:
                self.increment_counter("join", "orders with no customer")
            else:
                yield row["order"], {**row, "name": name}
