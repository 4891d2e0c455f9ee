"use strict";
// A row stays when it has every word of each of its table's filters. A filter may look in one column only.
for (const section of document.querySelectorAll("section")) {
  const count = section.querySelector("output");
  if (!count?.parentElement) continue;
  /** @type {HTMLElement[]} */
  const rows = Array.from(section.querySelectorAll("tbody tr"));
  const filters = Array.from(section.querySelectorAll("input"), (input) => {
    const { column } = input.dataset;
    const texts = rows.map((row) => (column ? row.children[Number(column)] : row).textContent.toLowerCase());
    return { input, texts };
  });
  const apply = () => {
    const wanted = filters.map(({ input, texts }) => ({ words: input.value.toLowerCase().split(/\s+/), texts }));
    let shown = 0;
    rows.forEach((row, index) => {
      const matches = wanted.every(({ words, texts }) => words.every((word) => texts[index].includes(word)));
      row.hidden = !matches;
      if (matches) shown += 1;
    });
    count.value = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  };
  section.addEventListener("input", apply);
  count.parentElement.hidden = false;
  apply();
}
