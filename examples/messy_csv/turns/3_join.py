import pandas as pd

paid = pd.read_parquet("orders.parquet").query("status == 'paid'")
paid = paid.merge(pd.read_csv("customers.csv", sep=";"), how="left", validate="many_to_one")
paid = paid.assign(region=paid["region"].fillna("unknown"), month=paid["date"].dt.month)
revenue = paid.pivot_table("amount", "month", "region", "sum").round(2)
revenue.to_csv("revenue.csv")
revenue.head(3)
