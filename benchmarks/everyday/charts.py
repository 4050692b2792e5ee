"""Charts and statistics. The tools are model-written."""

from pathlib import Path

from jobs import ANYTHING, Sample, job

CSV = Sample("sales.csv")


@job("bar.png", {"bar.png": "PNG 640x480"}, values={"a": 1, "b": 3})
def bar_chart(values: dict[str, float]) -> str:
    import matplotlib

    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    plt.bar(list(values), list(values.values()))
    plt.savefig("bar.png")
    plt.close()
    return "bar.png"


@job(ANYTHING, {"trend.png": "PNG"}, file=CSV)
def trend_chart(file: Path) -> str:
    import pandas as pd

    axes = pd.read_csv(file, parse_dates=["date"]).plot(x="date", y="units", title="Units")
    output = file.parent / "trend.png"
    axes.figure.savefig(output, dpi=150, bbox_inches="tight")
    return str(output)


@job(ANYTHING, {"heatmap.png": "PNG"}, file=CSV)
def heatmap(file: Path) -> str:
    import matplotlib.pyplot as plt
    import pandas as pd
    import seaborn as sns

    sns.set_theme()
    sns.heatmap(pd.read_csv(file).corr(numeric_only=True), annot=True)
    plt.savefig("/tmp/heatmap.png")
    return "/tmp/heatmap.png"


@job("iVBORw0KGgo", shares=[1, 2, 3])
def pie_as_base64(shares: list[float]) -> str:
    import base64
    import io

    import matplotlib.pyplot as plt

    plt.pie(shares, autopct="%1.0f%%")
    plt.savefig(buffer := io.BytesIO(), format="png")
    return base64.b64encode(buffer.getvalue()).decode()[:11]


@job(None, {"curve.svg": "<svg"})
def formula_plot() -> None:
    import matplotlib.pyplot as plt
    import numpy as np

    x = np.linspace(0, 6, 50)
    plt.style.use("ggplot")
    plt.plot(x, np.sin(x) ** 2)
    plt.title(r"$\sin^2(x)$", fontname="Arial")
    plt.savefig("curve.svg")


@job(3, {"charts.pdf": "3 pages"}, file=CSV)
def chart_book(file: Path) -> int:
    import matplotlib.pyplot as plt
    import pandas as pd
    from matplotlib.backends.backend_pdf import PdfPages

    with PdfPages("charts.pdf") as pdf:
        for region, rows in pd.read_csv(file).groupby("region"):
            figure, axes = plt.subplots()
            axes.bar(rows["product"], rows.units)
            axes.set_title(region)
            pdf.savefig(figure)
        return pdf.get_pagecount()


@job("wave.gif", {"wave.gif": "GIF"})
def animate_wave() -> str:
    import matplotlib.pyplot as plt
    import numpy as np
    from matplotlib.animation import FuncAnimation

    figure, axes = plt.subplots(figsize=(2, 2))
    x = np.linspace(0, 6, 30)
    (line,) = axes.plot(x, np.sin(x))
    FuncAnimation(figure, lambda i: line.set_ydata(np.sin(x + i)), 3).save("wave.gif", "pillow")
    return "wave.gif"


@job(["a", "b", "c"], {"graph.png": "PNG"}, edges=[["a", "b"], ["b", "c"]])
def draw_dependencies(edges: list[tuple[str, str]]) -> list[str]:
    import matplotlib.pyplot as plt
    import networkx as nx

    graph = nx.DiGraph(edges)
    nx.draw(graph, with_labels=True)
    plt.savefig("graph.png")
    return list(nx.topological_sort(graph))


@job([2, 1], {"histogram.png": "PNG"}, values=[1, 1, 5])
def histogram(values: list[float]) -> list[int]:
    import os

    import matplotlib.pyplot as plt

    folder = os.path.expanduser("~/charts")
    os.makedirs(folder, exist_ok=True)
    counts, _, _ = plt.hist(values, bins=2)
    plt.savefig(os.path.join(folder, "histogram.png"))
    return [int(count) for count in counts]


@job(True, a=[1, 2, 3, 2], b=[8, 9, 10, 9])
def differs(a: list[float], b: list[float]) -> bool:
    from scipy import stats

    return stats.ttest_ind(a, b).pvalue < 0.05


@job([1.0, 2.0], x=[0, 1, 2, 3], y=[1, 3, 5, 7])
def fit_line(x: list[float], y: list[float]) -> list[float]:
    import statsmodels.api as sm

    return sm.OLS(y, sm.add_constant(x)).fit().params.round(3).tolist()


@job([1.0], {"model.joblib": "sklearn"}, x=[[0], [1], [8], [9]], y=[0, 0, 1, 1])
def train_model(x: list[list[float]], y: list[int]) -> list[float]:
    import joblib
    from sklearn.ensemble import RandomForestClassifier

    model = RandomForestClassifier(25, n_jobs=-1, random_state=0).fit(x, y)
    joblib.dump(model, "model.joblib")
    return [model.score(x, y)]


@job(2, x=[[0], [1], [2], [8], [9], [10]], y=[0, 0, 0, 1, 1, 1])
def cross_validate(x: list[list[float]], y: list[int]) -> int:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    return int(cross_val_score(LogisticRegression(), x, y, cv=2, n_jobs=2).sum())


@job(["-2", "2"], equation="x**2 - 4")
def solve(equation: str) -> list[str]:
    import sympy

    return [str(root) for root in sympy.solve(sympy.sympify(equation))]
