import pandas as pd

raw = pd.read_csv("orders.csv", dtype=str).rename(columns=str.strip)
raw = raw[raw["Order ID"] != "Order ID"].drop_duplicates("Order ID")
iso = pd.to_datetime(raw["Date"], format="%Y-%m-%d", errors="coerce")
orders = pd.DataFrame(
    {
        "customer": raw["Customer"].str.upper(),
        "date": iso.fillna(pd.to_datetime(raw["Date"], format="%d/%m/%Y", errors="coerce")),
        "amount": pd.to_numeric(raw["Amount"].str.replace("[$,]", "", regex=True)),
        "status": raw["Status"].str.strip().str.lower(),
    }
)
orders.to_parquet("orders.parquet")
{"orders": len(orders), "missing": orders.isna().sum()}
