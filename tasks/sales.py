"""Revenue by city, on the batch path. The input has the columns `city` and `cents`.

p2pmr job run tasks/sales.py -i sales.parquet -o revenue
p2pmr job run tasks/sales.py -i sales.csv --input-format csv -o revenue
"""

import p2pmr


class Sales(p2pmr.Job):
    input_format = "parquet"
    aggregate = {"revenue": "sum", "largest": "max", "orders": "count"}

    def batch_mapper(self, batch):
        yield batch["city"], batch["cents"].cast("int64")
