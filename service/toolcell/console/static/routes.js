// The routes of a proposed connection: filtering them, and keeping or leaving out many at once.

function watch(card) {
  const [words, kind] = card.querySelectorAll(".filters :is(input, select)");
  const rows = [...card.querySelectorAll("li")].map((item) => ({
    item,
    keep: item.querySelector("[type=checkbox]"),
    mode: item.querySelector("select"),
    text: item.querySelector("label").textContent.toLowerCase(),
  }));

  function filter() {
    const wanted = words.value.toLowerCase().split(/\s+/);
    for (const { item, mode, text } of rows) {
      item.hidden = !wanted.every((word) => text.includes(word)) || !mode.value.startsWith(kind.value);
    }
  }

  function count() {
    const kept = rows.filter(({ keep }) => keep.checked);
    const of = (value) => kept.filter(({ mode }) => mode.value === value).length;
    words.form.querySelector("output").value =
      `${kept.length} of ${rows.length} kept: ${of("read_only")} read, ${of("write")} write, ${of("destructive")} destructive`;
  }

  for (const field of [words, kind]) field.addEventListener("input", filter);
  words.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  card.addEventListener("change", count);
  card.addEventListener("click", ({ target }) => {
    if (!("keep" in target.dataset)) return;
    for (const { item, keep } of rows) if (!item.hidden) keep.checked = Boolean(target.dataset.keep);
    count();
  });
  count();
}

document.querySelectorAll(".proposed").forEach(watch);
