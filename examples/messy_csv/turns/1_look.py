from pathlib import Path

import pandas as pd

for path in sorted(Path().iterdir()):
    with path.open("rb") as file:
        print(path, path.stat().st_size, file.read(70))
orders = pd.read_csv("orders.csv", dtype=str)
print(orders["Status"].value_counts().to_dict(), orders.duplicated().sum(), "duplicates")
orders.head()
