import matplotlib.pyplot as plt
import pandas as pd

revenue = pd.read_csv("revenue.csv", index_col="month")
(revenue / 1e6).plot(title="Paid orders in 2026", ylabel="$ million")
plt.savefig("revenue.png")
